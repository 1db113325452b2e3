// Shared and exclusive holds on ranges of numbers. A hold waits for every earlier one that it conflicts
// with, granted or not, so conflicting holds run in order of arrival. Shared holds cost O(1) while there is
// no exclusive one.
#pragma once

#include <cstdint>

#include "core/sched.h"

namespace svc {

struct RangeHold : ListNode {  // Linked from `acquire` until `release`.
    uint64_t begin = 0;
    uint64_t end = 0;
    bool exclusive = false;
    uint32_t blockers = 0;
    uint64_t ticket = 0;
    WaitEntry wait;
};

class RangeLock {
public:
    enum class Mode : uint8_t { shared, exclusive };

    explicit RangeLock(RunQueue& run_queue) : run_queue_(run_queue) {}

    // True: [begin, end) is yours now. False: `resume` will run once it is.
    bool acquire(RangeHold& hold, uint64_t begin, uint64_t end, Mode mode, Callback resume);
    // Also cancels a hold that is still waiting.
    void release(RangeHold& hold);

    bool has_exclusive() const { return !exclusive_.empty(); }
    bool idle() const { return exclusive_.empty() && shared_.empty(); }

private:
    template <class Visit>
    void for_each_conflict(const RangeHold& hold, Visit visit);

    RunQueue& run_queue_;
    List<RangeHold> shared_;
    List<RangeHold> exclusive_;
    uint64_t next_ticket_ = 0;
};

}  // namespace svc
