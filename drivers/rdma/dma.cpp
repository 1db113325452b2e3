#include "drivers/rdma/dma.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "drivers/rdma/device.h"

namespace svc::rdma {
namespace {

void add_piece(ibv_send_wr& request, const std::byte* at, size_t bytes, uint32_t key) {
    request.sg_list[request.num_sge++] = {reinterpret_cast<uintptr_t>(at), static_cast<uint32_t>(bytes), key};
}

}  // namespace

void Dma::start_prepared(Connection& connection, CallbackOf<bool> done) {
    ASSERT(work_.message.size() <= max_message_bytes);
    ASSERT(work_.message.empty() || work_.data.size == 0 || work_.direction == Direction::to_host);
    shard_ = &connection.device_.shard();
    connection_ = &connection;
    done_ = done;
    failed_ = !connection.is_open();
    if (failed_) return abandon();
    connection.transfers_.push_back(*this);
    fire(Event::start);
    advance();
}

void Dma::advance() {
    do {
        const bool is_message = work_.data.size == 0 && !work_.message.empty();
        if (!reserve(is_message)) return;
        held_.read_slot = held_.send_slot = held_.completion_slot =
            false;  // The work request's, from here on.
        ++in_flight_;
        if (is_message)
            post_message();
        else
            post_data();
    } while (!all_posted() && !held_.bounce && !failed_);
    fire(Event::posted);
}

// Always in this order, and each holder goes on to post, so these waits cannot deadlock.
bool Dma::reserve(bool is_message) {
    Connection& connection = *connection_;
    const bool has_data = work_.data.size > 0;
    const bool bounces =
        is_message ? work_.message.size() > connection.link_->inline_bytes
                   : has_data && !connection.device_.region_of(work_.data.pages[0] + work_.data.offset);
    const bool reads = has_data && work_.direction == Direction::from_host;
    return (!bounces || win(connection.bounce_turn_, held_.bounce, Event::no_bounce)) &&
           (!reads || win(connection.read_slots_, held_.read_slot, Event::no_read_slot)) &&
           win(connection.send_slots_, held_.send_slot, Event::no_send_slot) &&
           win(connection.device_.completion_slots(), held_.completion_slot, Event::no_completion_slot);
}

bool Dma::win(WaitChannel& channel, bool& held, Event otherwise) {
    if (held || channel.sched_try()) return held = true;
    fire(otherwise);
    channel.sched_wait(wait_, [this, &held] {
        held = true;
        fire(Event::granted);
        advance();
    });
    return false;
}

void Dma::post_data() {
    const bool reads = work_.direction == Direction::from_host;
    ibv_send_wr& request = connection_->stage(*this, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE);
    request.wr.rdma = {};
    if (work_.data.size == 0) return;  // A probe: the host's adapter answers it without looking at a key.

    for (;; work_.remote = work_.remote.subspan(1)) {
        ASSERT(!work_.remote.empty());
        if (work_.remote_offset < work_.remote.front().length.get()) break;
        work_.remote_offset -= work_.remote.front().length.get();
    }
    const RemoteBuffer& remote = work_.remote.front();
    request.wr.rdma = {remote.address.get() + work_.remote_offset, remote.key.get()};
    const PageSpan local =
        work_.data.subspan(0, std::min(work_.data.size, remote.length.get() - work_.remote_offset));
    const uint32_t bytes = held_.bounce ? bounce(request, local) : gather(request, local);
    work_.data.remove_prefix(bytes);
    work_.remote_offset += bytes;
}

uint32_t Dma::gather(ibv_send_wr& request, PageSpan local) const {
    const Device& device = connection_->device_;
    const uint32_t max_pieces =
        work_.direction == Direction::from_host ? device.limits().read_gather : device.limits().write_gather;
    const uint32_t offered = local.size;
    for (uint32_t piece = 0; piece < max_pieces && local.size > 0; ++piece) {
        const std::span<std::byte> run = local.first_run();
        const Region* region = device.region_of(run.data());
        if (!region) break;
        const auto bytes = static_cast<uint32_t>(std::min(run.size(), region->room_at(run.data())));
        add_piece(request, run.data(), bytes, region->registration->key);
        local.remove_prefix(bytes);
    }
    return offered - local.size;
}

uint32_t Dma::bounce(ibv_send_wr& request, PageSpan local) {
    const std::span<std::byte> buffer = connection_->bounce_->bytes();
    local.size = std::min(local.size, static_cast<uint32_t>(buffer.size()));
    if (work_.direction == Direction::from_host)
        bounced_ = local;
    else
        local.copy_to(buffer.data());
    add_piece(request, buffer.data(), local.size, connection_->bounce_registration_->key);
    return local.size;
}

void Dma::post_message() {
    ibv_send_wr& request =
        connection_->stage(*this, work_.invalidate_key ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND);
    request.invalidate_rkey = work_.invalidate_key.value_or(0);
    if (work_.stamp) work_.stamp();
    const std::span<const std::byte> message = std::exchange(work_.message, {});
    if (held_.bounce) {
        std::byte* buffer = connection_->bounce_->bytes().data();
        std::memcpy(buffer, message.data(), message.size());
        add_piece(request, buffer, message.size(), connection_->bounce_registration_->key);
    } else {
        request.send_flags |= IBV_SEND_INLINE;
        add_piece(request, message.data(), message.size(), 0);
    }
}

void Dma::cancel() {
    failed_ = true;
    if (machine_.in(State::async_wait) || !wait_cancel(wait_)) return;
    if (std::exchange(held_.send_slot, false)) connection_->send_slots_.sched_signal();
    if (std::exchange(held_.read_slot, false)) connection_->read_slots_.sched_signal();
    if (std::exchange(held_.bounce, false)) connection_->bounce_turn_.sched_signal();
    if (in_flight_ > 0)
        fire(Event::drain);
    else
        abandon();
}

void Dma::abandon() {
    fire(Event::abandon);
    shard_->run_queue().sched_async(wait_, [this] { finish(); });
}

void Dma::on_completed() {
    if (--in_flight_ > 0 || !machine_.in(State::transfer_wait)) return;
    if (std::exchange(held_.bounce, false)) {
        const PageSpan destination = std::exchange(bounced_, {});
        if (!failed_) destination.copy_from(connection_->bounce_->bytes().data());
        connection_->bounce_turn_.sched_signal();
    }
    if (failed_ || all_posted()) return finish();
    fire(Event::bounced);
    advance();
}

void Dma::finish() {
    fire(Event::done);
    if (linked()) {
        unlink();
        connection_->report_if_closed();
    }
    done_(!failed_);
}

}  // namespace svc::rdma
