#include "cache/outbox.h"

#include <bit>
#include <utility>

namespace svc::cache {
namespace {

constexpr uint64_t no_vdisk = UINT64_MAX;  // The request only follows others.

// A vdisk's pages get neighbouring slots.
uint64_t first_slot(const BlockIo& io, uint64_t vdisk) {
    return (vdisk * 0x9e3779b97f4a7c15 >> 32) + io.sector / page_sectors;
}

}  // namespace

Outbox::Outbox(Shard& shard, Link& link, uint32_t frames)
    : shard_(shard), link_(link), writes_by_page_(std::bit_ceil(std::min(frames, 1U << 15))) {}

void Outbox::open() {
    ASSERT(phase_ == Phase::closed);
    phase_ = Phase::open;
    before_pairing_ = sent_;
}

void Outbox::freeze() {
    if (phase_ == Phase::open) phase_ = Phase::frozen;
    wait_cancel(room_entry_);
    wait_cancel(release_entry_);
}

void Outbox::close() {
    freeze();
    phase_ = Phase::closed;
    range_count_ = 0;
    acked_ = ++sent_;  // With the release that was never sent.
    unacked_.splice_back(unsent_);
    let_out();
}

void Outbox::mirror(BlockIo& write, uint64_t vdisk, Callback then) {
    ASSERT(phase_ != Phase::closed && vdisk != no_vdisk);
    write.wait.resume = then;
    write.progress = {.position = vdisk, .pending = write.data.size};
    count_pages(write, 1);
    unsent_.push_back(write);
    pump(false);
}

void Outbox::follow(BlockIo& io, Callback then) {
    if (unsent_.empty() && unacked_.empty() && acked_ == sent_ && range_count_ == 0) return then();
    io.wait.resume = then;
    io.progress = {.position = no_vdisk};
    unsent_.push_back(io);
    pump(false);
}

void Outbox::count_pages(const BlockIo& write, int change) {
    const uint64_t first = first_slot(write, write.progress.position);
    for (uint32_t i = 0, count = write.data.page_count(); i < count; ++i)
        writes_by_page_[(first + i) & (writes_by_page_.size() - 1)] += change;
}

bool Outbox::may_overlap(const BlockIo& io, uint64_t vdisk) const {
    const uint64_t first = first_slot(io, vdisk);
    for (uint32_t i = 0, count = io.data.page_count(); i < count; ++i)
        if (writes_by_page_[(first + i) & (writes_by_page_.size() - 1)] != 0) return true;
    return false;
}

void Outbox::pump(bool has_room) {
    while (phase_ == Phase::open && !unsent_.empty() && !room_entry_.linked()) {
        BlockIo& io = unsent_.front();
        const uint32_t bytes = std::min(io.progress.pending, Link::max_data_bytes);
        if (bytes > 0 && !std::exchange(has_room, false) &&
            !link_.room().sched_wait_n(bytes, room_entry_, [this] { pump(true); }))
            return;
        // First, because a write may have the credits of these pages, and the partner needs their frames.
        send_releases();
        if (bytes > 0) send_piece(io, bytes);
        if (io.progress.pending > 0) continue;
        io.progress.sequence = sent_;
        unacked_.push_back(unsent_.pop_front());
    }
}

void Outbox::send_piece(BlockIo& write, uint32_t bytes) {
    const uint32_t offset = write.data.size - write.progress.pending;
    auto header = wire::make<wire::Write>(offset == 0 ? wire::Kind::write : wire::Kind::more);
    header.sectors.set(static_cast<uint32_t>(write.sectors));
    header.vdisk.set(write.progress.position);
    header.sector.set(write.sector);
    send(bytes_of(header).first(offset == 0 ? sizeof header : sizeof header.kind),
         write.data.subspan(offset, bytes));
    write.progress.pending -= bytes;
}

void Outbox::send_pages(const wire::Pages& pages, PageSpan frames) {
    ASSERT(phase_ == Phase::open);
    send_releases();
    send(bytes_of(pages), frames);
}

void Outbox::send(std::span<const std::byte> header, PageSpan data) {
    link_.send(Link::Topic::mirror, header, data);
    ++sent_;
}

uint64_t Outbox::release(uint64_t vdisk, uint64_t page) {
    if (phase_ == Phase::closed) return acked_;
    if (phase_ == Phase::frozen) {
        range_count_ = 1;  // It is never sent, but others must wait for it.
        return sent_ + 1;
    }
    if (range_count_ > 0) {
        wire::Range& last = releases_.ranges[range_count_ - 1];
        const uint32_t count = last.count.get();
        if (last.vdisk.get() == vdisk && last.page.get() + count == page && count < wire::Range::max_count) {
            last.count.set(count + 1);
            return sent_ + 1;
        }
    }
    if (range_count_ == Releases::max_ranges) send_releases();
    wire::Range& range = releases_.ranges[range_count_++];
    range.vdisk.set(vdisk);
    range.page.set(page);
    range.count.set(1);
    if (!release_entry_.linked())
        shard_.end_of_turn().sched_async(release_entry_, [this] { send_releases(); });
    return sent_ + 1;
}

void Outbox::send_releases() {
    if (range_count_ == 0) return;
    releases_.header = wire::make<wire::Release>(wire::Kind::release);
    releases_.header.up_to.set(acked_ - before_pairing_);
    send(bytes_of(releases_).first(sizeof(wire::Release) +
                                   std::exchange(range_count_, 0) * sizeof(wire::Range)),
         {});
}

bool Outbox::on_ack(uint64_t messages) {
    if (phase_ != Phase::open || messages > sent_ - before_pairing_ || before_pairing_ + messages <= acked_)
        return false;
    send_releases();  // These pages were stable before the writes that are committed next.
    acked_ = before_pairing_ + messages;
    let_out();
    return true;
}

void Outbox::let_out() {
    while (!unacked_.empty() && is_acked(unacked_.front().progress.sequence)) {
        BlockIo& io = unacked_.pop_front();
        if (io.progress.position != no_vdisk) count_pages(io, -1);
        io.wait.resume();
    }
}

}  // namespace svc::cache
