// Sees to it that a sparse back end has set space aside for every dirty page of one vdisk.
//
// Reservations stand until a flush. So that is sent only while no write is dirty or on its way to being so,
// and nothing is reserved until it has ended.
#pragma once

#include <cstdint>
#include <memory>

#include "cache/arrears.h"
#include "cache/partition.h"
#include "cache/write_back.h"

namespace svc::cache {

class Space {
public:
    // `pending_writes` counts those that have been given to the outbox, and are not committed yet.
    // `reserved` is given each write that `reserve` was called for, with its status set.
    Space(const Backing& backing, Partition& partition, const WriteBack& write_back,
          const uint32_t& pending_writes, CallbackOf<BlockIo&> reserved);

    // Pages have become dirty, or are about to, without a reservation.
    void note_unreserved() { unreserved_ = true; }
    // Such pages could not get their space, so no write may be acknowledged on a promise.
    bool is_short() const { return short_; }

    // Whether a write may have space now. Older pages come first, and this starts on them.
    bool open();
    // Only if it is not open, or not settled. That may be so again by the time that `then` runs.
    void wait(WaitEntry& entry, Callback then) { idle_.sched_wait(entry, then); }

    // Only while it is open. Pass the write on before you return to the run queue.
    bool try_reserve(const BlockIo& write);
    // Likewise, in `reserved`.
    void reserve(BlockIo& write);

    // Call it when the last dirty page has gone.
    void give_back_unused();
    // Does that too. True if it has no request of its own in flight.
    bool settle();

private:
    bool is_clean() const { return write_back_.dirty_pages() == 0 && pending_writes_ == 0; }
    void send_reserve(BlockIo& write);
    void pay_arrears();
    void end_chore();

    const Backing& backing_;
    Partition& partition_;
    const WriteBack& write_back_;
    const uint32_t& pending_writes_;
    CallbackOf<BlockIo&> reserved_;

    bool unreserved_ = false;
    bool short_ = false;
    bool made_ = false;  // Since the last flush.
    uint32_t asking_ = 0;
    bool busy_ = false;  // With a chore: the arrears or a flush.
    BlockIo chore_io_;
    std::unique_ptr<Arrears> arrears_;
    WaitChannel idle_;
};

}  // namespace svc::cache
