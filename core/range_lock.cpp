#include "core/range_lock.h"

namespace svc {

template <class Visit>
void RangeLock::for_each_conflict(const RangeHold& hold, Visit visit) {
    const auto scan = [&](List<RangeHold>& holds) {
        for (RangeHold& other : holds)
            if (other.begin < hold.end && hold.begin < other.end) visit(other);
    };
    scan(exclusive_);
    if (hold.exclusive) scan(shared_);
}

bool RangeLock::acquire(RangeHold& hold, uint64_t begin, uint64_t end, Mode mode, Callback resume) {
    ASSERT(!hold.linked());
    hold.begin = begin;
    hold.end = end;
    hold.exclusive = mode == Mode::exclusive;
    hold.ticket = next_ticket_++;
    hold.blockers = 0;
    hold.wait.resume = resume;
    for_each_conflict(hold, [&](RangeHold&) { ++hold.blockers; });
    (hold.exclusive ? exclusive_ : shared_).push_back(hold);
    return hold.blockers == 0;
}

void RangeLock::release(RangeHold& hold) {
    ASSERT(hold.linked());
    hold.unlink();
    wait_cancel(hold.wait);
    for_each_conflict(hold, [&](RangeHold& other) {
        if (other.ticket > hold.ticket && --other.blockers == 0)
            run_queue_.sched_async(other.wait, other.wait.resume);
    });
}

}  // namespace svc
