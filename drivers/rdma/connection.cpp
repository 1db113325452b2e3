#include "drivers/rdma/connection.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "drivers/rdma/device.h"

namespace svc::rdma {
namespace {

constexpr uint32_t max_read_depth = 16;
// Within a long chain, so that slots come back while the rest of it is still on the wire.
constexpr uint64_t signal_interval = 16;
// An adapter flushes a failed queue pair in microseconds. One that has not by now never will.
constexpr Nanos flush_limit = 2 * second;

}  // namespace

Connection::Connection(Device& device, std::unique_ptr<Link> link)
    : device_(device),
      link_(std::move(link)),
      request_(std::move(link_->request)),
      send_slots_(device.shard().run_queue(), 0),
      read_slots_(device.shard().run_queue(), 0),
      bounce_turn_(device.shard().run_queue(), 1) {
    link_->lost = [this](const char* why) { fail(why); };
}

Connection::~Connection() {
    if (phase_ == Phase::requested) reject({});
    if (phase_ == Phase::refused || !link_) return;
    shut_down();
    device_.remove(number_);
    if (transfers_.empty()) device_.linger(std::move(link_));
    link_.reset();  // Before the bounce buffer goes.
}

bool Connection::accept(Owner& owner, std::span<const std::byte> private_data, uint32_t send_slots) {
    const uint32_t read_depth = std::min({request_.read_depth, device_.limits().read_depth, max_read_depth});
    try {
        if (phase_ != Phase::requested) throw Error("the host gave up waiting");
        if (read_depth == 0) throw Error("the host allows no RDMA READ");
        if (!device_.has_room()) throw Error("the adapter has its {} connections already", max_connections);
        bounce_.emplace(divide_up(max_message_bytes, page_bytes));
        bounce_registration_ = device_.adapter().register_memory(bounce_->bytes());
        number_ = link_->accept(private_data, send_slots, read_depth);
    } catch (const Error& error) {
        log::warning("cannot accept an RDMA connection from {}: {}", request_.peer.host(), error.what());
        return false;
    }
    owner_ = &owner;
    phase_ = Phase::open;
    posted_.resize(std::bit_ceil(send_slots));
    send_slots_.sched_signal_n(send_slots);
    read_slots_.sched_signal_n(read_depth);
    last_progress_ = device_.shard().now();
    device_.add(number_, *this);
    return true;
}

void Connection::reject(std::span<const std::byte> private_data) {
    if (phase_ != Phase::requested) return;
    phase_ = Phase::refused;
    link_->reject(private_data);
}

std::unique_ptr<Link> Connection::release_link() {
    ASSERT(phase_ == Phase::requested);
    phase_ = Phase::refused;
    link_->request = std::move(request_);
    link_->lost = {};
    return std::move(link_);
}

void Connection::close(Callback closed) {
    reject({});
    wait_cancel(notice_);
    owner_ = nullptr;
    shut_down();
    closed_ = closed;
    report_if_closed();
}

void Connection::fail(const char* why) {
    if (phase_ == Phase::requested) phase_ = Phase::refused;
    if (!is_open()) return;
    if (owner_) device_.shard().run_queue().sched_async(notice_, [this, why] { owner_->on_broken(why); });
    shut_down();
}

void Connection::shut_down() {
    if (!is_open()) return;
    phase_ = Phase::flushing;
    last_progress_ = device_.shard().now();
    post_staged();
    link_->disconnect();
    for (Dma& dma : transfers_) dma.cancel();
}

void Connection::report_if_closed() {
    if (closed_ && transfers_.empty())
        device_.shard().run_queue().sched_async(notice_, std::exchange(closed_, {}));
}

ibv_send_wr& Connection::stage(Dma& dma, ibv_wr_opcode opcode) {
    ibv_send_wr& request = device_.stage(*this);
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    if (next_sequence_ == oldest_sequence_) last_progress_ = device_.shard().now();
    posted(next_sequence_) = {&dma, is_read};
    request.wr_id = next_sequence_++;
    request.next = nullptr;
    request.num_sge = 0;
    request.opcode = opcode;
    request.send_flags = is_read || next_sequence_ % signal_interval == 0 ? IBV_SEND_SIGNALED : 0;
    (last_staged_ ? last_staged_->next : first_staged_) = &request;
    last_staged_ = &request;
    return request;
}

void Connection::post_staged() {
    if (!last_staged_) return;
    std::exchange(last_staged_, nullptr)->send_flags |= IBV_SEND_SIGNALED;
    if (!link_->post(*first_staged_)) fail("the adapter refused a work request");
}

void Connection::on_received(std::span<const std::byte> message) {
    if (is_open()) owner_->on_message(message);
}

// A send queue completes in order, so one completion speaks for all that came before it.
void Connection::on_completed(uint64_t sequence) {
    last_progress_ = device_.shard().now();
    while (oldest_sequence_ <= sequence) {
        const Posted completed = posted(oldest_sequence_++);
        send_slots_.sched_signal();
        device_.completion_slots().sched_signal();
        if (completed.is_read) read_slots_.sched_signal();
        completed.dma->on_completed();
    }
}

void Connection::on_tick() {
    const Nanos quiet = device_.shard().now() - last_progress_;
    const bool busy = oldest_sequence_ != next_sequence_;
    if (!is_open()) {
        if (busy && quiet >= flush_limit && !abandoning_.linked())
            device_.shard().run_queue().sched_async(abandoning_, [this] { abandon_link(); });
    } else if (busy) {
        if (quiet >= stall_limit) fail("the host has stopped taking data");
    } else if (quiet >= probe_interval && probe_.idle()) {
        probe_.start(*this, {}, [](bool) {});
    }
}

// Destroying the queue pair is the one sure way to get the pages back from the adapter.
void Connection::abandon_link() {
    device_.remove(number_);
    link_.reset();
    last_staged_ = nullptr;
    on_completed(next_sequence_ - 1);
}

}  // namespace svc::rdma
