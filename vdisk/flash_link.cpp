#include "vdisk/flash_link.h"

#include "vdisk/flash_copy.h"

namespace svc::vdisk {

// Vdisks change hands with their anchor once it has started them, so one that is elsewhere has not.
bool FlashLink::awaits_start() const {
    return plan.phase == FlashPlan::Phase::starting && !anchor->marks().has(plan.run, mark::started);
}

bool FlashLink::is_finished() const { return target.marks().has(plan.run, mark::finished); }

FlashLink::State FlashLink::state() const {
    if (!plan.is_link() || awaits_start()) return State::clear;
    const uint64_t marks = target.marks().of(plan.run);
    if ((marks & mark::finished) != 0) return State::live;
    return plan.phase == FlashPlan::Phase::stopping || (marks & mark::broken) != 0 ? State::ghost
                                                                                   : State::live;
}

bool FlashLink::is_watching() const {
    return plan.incremental && !plan.spoiled && run() != 0 && !target.marks().has(run(), mark::broken);
}

bool FlashLink::has_live_descendant() const {
    return std::ranges::any_of(
        children, [](const FlashLink* child) { return child->is_live() || child->has_live_descendant(); });
}

Task<Stretch> FlashLink::has(Range range) {
    if (state() == State::clear) co_return Stretch{Status::ok, false, range.end};
    if (!target.is_claimed()) co_return Stretch{Status::offline};
    if (is_finished()) co_return Stretch{Status::ok, true, range.end};
    co_return co_await bitmap().stretch(FlashBitmap::Row::has, range);
}

}  // namespace svc::vdisk
