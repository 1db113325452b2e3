// What an owner sends to its partner's cache, and the requests that wait for the answer.
//
// Requests leave the outbox in the order in which they came, and their callbacks run at that instant, not
// from the run queue. So overlapping writes need no lock: they are committed in order, here and there, and
// whatever must follow them only has to queue behind them.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cache/messages.h"
#include "core/block_device.h"
#include "core/link.h"
#include "core/shard.h"

namespace svc::cache {

class Outbox {
public:
    Outbox(Shard& shard, Link& link, uint32_t frames);

    // From here on the partner holds copies.
    void open();
    // Nothing more is sent or acked, so requests pile up.
    void freeze();
    // The partner's copies no longer count: every request leaves now.
    void close();

    // `then` runs once the partner has committed the write, or at `close`.
    void mirror(BlockIo& write, uint64_t vdisk, Callback then);
    // `then` runs once all earlier requests have left and all earlier releases are acked, which may be now.
    void follow(BlockIo& io, Callback then);
    // False only if no write in here overlaps the request.
    bool may_overlap(const BlockIo& io, uint64_t vdisk) const;

    // The page is stable. Returns a number for `is_acked`.
    uint64_t release(uint64_t vdisk, uint64_t page);
    bool is_acked(uint64_t message) const { return message <= acked_; }
    // Win the room first. No write may be in here.
    void send_pages(const wire::Pages& pages, PageSpan frames);
    // False if the count is impossible.
    bool on_ack(uint64_t messages);

private:
    enum class Phase : uint8_t { closed, open, frozen };
    struct Releases {
        static constexpr size_t max_ranges =
            (Link::max_header_bytes - sizeof(wire::Release)) / sizeof(wire::Range);

        wire::Release header;
        std::array<wire::Range, max_ranges> ranges;
    };

    void pump(bool has_room);
    void send_piece(BlockIo& write, uint32_t bytes);
    void send_releases();
    void send(std::span<const std::byte> header, PageSpan data);
    void let_out();
    void count_pages(const BlockIo& write, int change);

    Shard& shard_;
    Link& link_;
    Phase phase_ = Phase::closed;
    // Messages are numbered on through all pairings, so that an old number is always acked.
    uint64_t before_pairing_ = 0;
    uint64_t sent_ = 0;
    uint64_t acked_ = 0;

    // A request's `progress` holds its vdisk, the bytes that it has yet to send, and its last message.
    List<BlockIo> unsent_;
    List<BlockIo> unacked_;
    WaitEntry room_entry_;
    std::vector<uint32_t> writes_by_page_;  // Hashed, so that a read's check does not grow with the depth.

    Releases releases_{};
    size_t range_count_ = 0;
    WaitEntry release_entry_;
};

}  // namespace svc::cache
