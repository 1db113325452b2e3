// The cache's side of a pair. It keeps the partner's dirty pages as copies, and sees to it that the partner
// has ours. Who is listed and who owns a vdisk is the caller's business.
//
// The frames for writes are divided in two. The owner's credits keep its leases and dirty pages within what
// the partner set apart, and a release is sent before any write that reuses its credit, so a copy never waits
// for a frame.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cache/copies.h"
#include "cache/outbox.h"
#include "core/link.h"
#include "core/state_machine.h"

namespace svc::cache {

class Cache;

struct MirrorTable {
    SVC_MACHINE("cache mirror", (alone, attached, making_room, sending, mirroring, detached),
                (attach, synchronize, room_made, all_sent, detach, go_alone))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {alone, attach, attached},
            {attached, synchronize, making_room},
            {making_room, room_made, sending},
            {sending, all_sent, mirroring},
            {attached, detach, detached},
            {making_room, detach, detached},
            {sending, detach, detached},
            {mirroring, detach, detached},
            {detached, go_alone, alone},
        });
    }
};

class Mirror {
public:
    struct Damage {
        bool any() const { return owner_unknown || !vdisks.empty(); }

        bool owner_unknown = false;  // Any vdisk may have lost a page.
        std::vector<uint64_t> vdisks;
    };

    Mirror(Cache& cache, Link& link);

    // Once, first: every sound page of the last run becomes a copy. Damaged ones stay until `discard_copies`,
    // so that another start reports them too. Removes the dump.
    Damage recover();
    // All that no volume has adopted, and the damaged pages. No partner is attached.
    void discard_copies();
    uint64_t copies_of(uint64_t vdisk) const { return copies_.count_of(vdisk); }

    uint32_t held_frames() const { return copies_.frames() + static_cast<uint32_t>(damaged_.size()); }

    // The frames that this cache gives to a partner.
    uint32_t capacity() const;
    // A pairing begins, in write-through. No copy may be left, as the partner would not get it.
    void attach(uint32_t partner_capacity);
    // Sends the dirty pages, once they fit the partner. `done` runs from the run queue when it has them all.
    // If this cache has been in use, it takes no copies before that. One call at a time.
    void synchronize(Callback done);
    // It comes into force once the dirty pages have been sent. While it is off they go down at full speed.
    void set_write_back(bool on);
    // False if it is malformed or out of turn; disconnect then.
    bool on_message(std::span<const std::byte> message);
    // The connection is gone, but the partner may still be listed: whatever needs its ack keeps waiting, and
    // a pending `synchronize` never completes.
    void detach();
    // The partner is unlisted. Write-back ends and the whole cache is ours. Writes that awaited an ack become
    // dirty pages within this call, and are answered once they are stable.
    void go_alone();

private:
    friend class Cache;
    friend class Volume;
    using State = MirrorTable::State;
    using Event = MirrorTable::Event;

    bool connected() const { return !machine_.in(State::alone) && !machine_.in(State::detached); }
    uint32_t divide_frames(uint32_t stuck_pages);
    void on_copies_adopted();
    void apply_write_back();

    void start_sending();
    void make_room();
    void send_dirty_pages(bool has_room);
    void await_partner();

    bool take(wire::Kind kind, std::span<const std::byte> message);
    bool has_frames(uint32_t count) const;
    bool take_write(std::span<const std::byte> message);
    bool take_data(std::span<const std::byte> data);
    bool take_pages(std::span<const std::byte> message);
    bool take_release(std::span<const std::byte> message);
    void send_ack();

    Cache& cache_;
    Shard& shard_;
    PageTable& table_;
    Link& link_;
    StateMachine<MirrorTable> machine_;
    Copies copies_;
    std::vector<uint32_t> damaged_;  // Frames.
    Outbox outbox_;

    uint32_t own_frames_ = 0;  // While the frames are divided.
    bool divided_ = false;
    bool wants_write_back_ = false;
    uint32_t next_frame_ = 0;  // To look at for a dirty page.
    WaitEntry sending_entry_;
    BlockIo synchronized_;  // Its `done` is set while a call waits.

    uint64_t taken_ = 0;  // Of the partner's messages.
    WaitEntry ack_entry_;
};

}  // namespace svc::cache
