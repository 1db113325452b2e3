#include "cache/credit_drip.h"

#include <algorithm>
#include <utility>

#include "core/page_span.h"

namespace svc::cache {
namespace {

constexpr Nanos drip_period = 250 * microsecond;
// Shorter stalls are not worth a timer, and one run that hung must not slow the writers for long.
constexpr Nanos min_run_time = 4 * drip_period;
constexpr Nanos max_run_time = 250 * millisecond;

}  // namespace

void CreditDrip::hold_back(uint32_t pages, Nanos run_time) {
    // The oldest run of a lump tells how far apart lumps are, so longer times count for more.
    const Nanos change = std::min(run_time, max_run_time) - run_time_;
    run_time_ += change / (change > 0 ? 4 : 32);
    // The first runs of a lump satisfy all who wait, but they will be back.
    if (quota_.share.has_waiters()) scarce_until_ = shard_.now() + run_time_;
    if (run_time_ < min_run_time || shard_.now() >= scarce_until_) return;
    // The rest of the share stays dirty, which keeps the back end busy.
    const uint32_t most = quota_.limit / 3;
    pages = std::min(pages, most - std::min(held_, most));
    quota_.share.overdraw(pages);
    held_ += pages;
    if (!timer_.running()) schedule();
}

void CreditDrip::release_if_unwanted() {
    if (shard_.now() < scarce_until_) return;
    timer_.cancel();
    quota_.share.sched_signal_n(std::exchange(held_, 0));
}

void CreditDrip::schedule() {
    last_drip_ = shard_.now();
    // Long enough for a whole page, or a slow back end would wake the shard for nothing.
    if (held_ > 0) timer_.start(std::max(drip_period, run_time_ / held_), [this] { drip(); });
}

// In proportion to what is held, so the rate settles at the back end's own without being measured.
void CreditDrip::drip() {
    const Nanos elapsed = shard_.now() - last_drip_;
    const auto pages =
        static_cast<uint32_t>(elapsed >= run_time_ ? held_ : divide_up(held_ * elapsed, run_time_));
    held_ -= pages;
    quota_.share.sched_signal_n(pages);
    schedule();
}

}  // namespace svc::cache
