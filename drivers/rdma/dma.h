// The DMA machine: moves pages to or from a host's buffers, sends a message, or does one and then the other.
// It wins every queue slot before it posts, and never reports while the adapter may still touch the pages.
// Embed one in each request; it allocates nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "core/endian.h"
#include "core/page_span.h"
#include "core/state_machine.h"

struct ibv_send_wr;

namespace svc::rdma {

class Connection;

// A piece of a host's memory, laid out as SRP sends it.
struct RemoteBuffer {
    Be64 address;
    Be32 key;
    Be32 length;
};
static_assert(sizeof(RemoteBuffer) == 16);

enum class Direction : uint8_t { to_host, from_host };

// All that it points to stays valid until `done`.
struct Work {
    Direction direction = Direction::to_host;
    // May be empty. The cache's pages and `zero_span` move with no copy; any other memory is copied, a few
    // pages a round trip.
    PageSpan data;
    // Taken as one run of bytes, which holds at least `remote_offset + data.size`.
    std::span<const RemoteBuffer> remote;
    uint32_t remote_offset = 0;

    // If not empty, it follows data `to_host` in the same chain. At most `max_message_bytes`, anywhere in
    // memory; up to `max_inline_bytes` is the fast way.
    std::span<const std::byte> message;
    std::optional<uint32_t> invalidate_key;
    // One Dma may overtake another that waits for slots. If set, this runs as the message takes its place on
    // the wire, maybe inside `start`, to write a sequence number into it. It must do nothing else.
    Callback stamp;
};

struct DmaTable {
    SVC_MACHINE("rdma_dma",
                (idle, posting, bounce_wait, read_slot_wait, send_slot_wait, completion_slot_wait,
                 transfer_wait, async_wait),
                (start, no_bounce, no_read_slot, no_send_slot, no_completion_slot, granted, posted, bounced,
                 drain, abandon, done))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {idle, start, posting},
            {posting, no_bounce, bounce_wait},
            {posting, no_read_slot, read_slot_wait},
            {posting, no_send_slot, send_slot_wait},
            {posting, no_completion_slot, completion_slot_wait},
            {bounce_wait, granted, posting},
            {read_slot_wait, granted, posting},
            {send_slot_wait, granted, posting},
            {completion_slot_wait, granted, posting},
            {posting, posted, transfer_wait},
            {transfer_wait, bounced, posting},
            {transfer_wait, done, idle},
            // Cancelled with work posted: the adapter owns the pages until that completes.
            {bounce_wait, drain, transfer_wait},
            {read_slot_wait, drain, transfer_wait},
            {send_slot_wait, drain, transfer_wait},
            {completion_slot_wait, drain, transfer_wait},
            // Cancelled with nothing posted: report from the run queue, not from the caller.
            {idle, abandon, async_wait},
            {bounce_wait, abandon, async_wait},
            {read_slot_wait, abandon, async_wait},
            {send_slot_wait, abandon, async_wait},
            {completion_slot_wait, abandon, async_wait},
            {async_wait, done, idle},
        });
    }
};

class Dma : public ListNode {
public:
    // `done` runs once, never inside `start` or `cancel`, and may start this Dma again or destroy it. False:
    // it was cancelled or the connection is lost. With neither data nor message, it probes the host.
    void start(Connection& connection, const Work& work, CallbackOf<bool> done) {
        work_ = work;
        start_prepared(connection, done);
    }
    // The same in two steps, which spares every command a copy: fill in the work that `prepare` returns.
    Work& prepare(Direction direction) {
        work_.direction = direction;
        work_.data = {};
        work_.message = {};
        work_.invalidate_key.reset();
        work_.stamp = {};
        return work_;
    }
    void start_prepared(Connection& connection, CallbackOf<bool> done);
    // Posts no more, and fails as soon as the pages are left alone. Does nothing to an idle one.
    void cancel();
    bool idle() const { return machine_.in(State::idle); }

private:
    friend class Connection;
    using State = DmaTable::State;
    using Event = DmaTable::Event;

    struct Held {
        bool bounce, read_slot, send_slot, completion_slot;
    };

    void fire(Event event) { machine_.fire(*shard_, event); }
    void advance();
    bool reserve(bool is_message);
    bool win(WaitChannel& channel, bool& held, Event otherwise);
    void post_data();
    // These two fill in the local side of a work request, and return how much of `local` it covers.
    uint32_t gather(ibv_send_wr& request, PageSpan local) const;
    uint32_t bounce(ibv_send_wr& request, PageSpan local);
    void post_message();
    void abandon();
    void on_completed();
    void finish();
    bool all_posted() const { return work_.data.size == 0 && work_.message.empty(); }

    StateMachine<DmaTable> machine_;
    bool failed_ = false;
    Held held_{};
    uint32_t in_flight_ = 0;
    Shard* shard_ = nullptr;
    Connection* connection_ = nullptr;
    Work work_;         // What is left to post.
    PageSpan bounced_;  // Where the bounce buffer's contents belong, once they are read.
    CallbackOf<bool> done_;
    WaitEntry wait_;
};

}  // namespace svc::rdma
