// The asynchronous semaphore, through which all waiting goes (Guthridge, "A Scalable, High Performance
// InfiniBand-Attached SAN Volume Controller", section V). Waiters are served in order, and no callback runs
// inside the call that queued or released it. All of it belongs to one shard.
#pragma once

#include <cstdint>

#include "core/callback.h"
#include "core/list.h"

namespace svc {

class WaitChannel;

// Embedded in whoever waits. It is linked while its callback is pending; cancel it before destroying it.
struct WaitEntry : ListNode {
    Callback resume;
    WaitChannel* channel = nullptr;
    uint32_t wanted = 0;
    uint32_t granted = 0;  // Units set aside while the entry is on the run queue.
};

class RunQueue {
public:
    void sched_async(WaitEntry& entry, Callback resume) {
        entry.resume = resume;
        entry.channel = nullptr;
        ready_.push_back(entry);
    }

    // Runs what is queued, and what that queues for a few rounds more. Returns the number of callbacks.
    uint32_t sched_run();
    bool empty() const { return ready_.empty(); }

private:
    friend class WaitChannel;
    List<WaitEntry> ready_;
};

class WaitChannel {
public:
    WaitChannel(RunQueue& run_queue, uint32_t count) : run_queue_(run_queue), count_(count) {}

    // True: the units are yours now. False: `resume` will run once they are, unless you cancel.
    bool sched_wait_n(uint32_t n, WaitEntry& entry, Callback resume) {
        ASSERT(!entry.linked());
        if (sched_try_n(n)) return true;
        entry.resume = resume;
        entry.channel = this;
        entry.wanted = n;
        waiters_.push_back(entry);
        return false;
    }
    bool sched_wait(WaitEntry& entry, Callback resume) { return sched_wait_n(1, entry, resume); }

    // Fails while anyone is queued, so that small requests cannot starve a large one.
    bool sched_try_n(uint32_t n) {
        if (count_ < n || !waiters_.empty()) return false;
        count_ -= n;
        return true;
    }
    bool sched_try() { return sched_try_n(1); }

    void sched_signal_n(uint32_t n) {
        count_ += n;
        if (!waiters_.empty()) grant();
    }
    void sched_signal() { sched_signal_n(1); }

    // These two wake waiters without giving them units.
    bool sched_signal_first();
    void sched_signal_all();

    // Takes units that may not be there, to shrink a limit: waiters stay until the debt is repaid.
    void overdraw(uint32_t n) { count_ -= n; }

    int64_t count() const { return count_; }
    bool has_waiters() const { return !waiters_.empty(); }

private:
    void grant();

    RunQueue& run_queue_;
    int64_t count_;
    List<WaitEntry> waiters_;
};

// Refunds what the entry was granted. False if its callback is running, has run, or was never queued.
bool wait_cancel(WaitEntry& entry);

}  // namespace svc
