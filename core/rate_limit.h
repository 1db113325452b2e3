// A limit on units a second, which any shard may draw on without a lock. Whoever wants some books the next
// free stretch of time and waits for its start. No later booking moves an earlier one, so nobody starves.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/clock.h"

namespace svc {

class RateLimit {
public:
    // Unused time is kept for this long, so that neither a late timer nor a host's pause lowers the rate.
    static constexpr Nanos max_credit = 50 * millisecond;

    // 0 for no limit.
    explicit RateLimit(uint64_t units_per_second)
        : unit_time_(units_per_second == 0 ? 0 : double{second} / static_cast<double>(units_per_second)) {}

    bool applies_to(uint64_t units) const { return units > 0 && unit_time_ > 0; }
    // Returns when the units may be used, which may be in the past.
    Nanos book(Nanos now, uint64_t units);
    // Of a booking that will not be used.
    void refund(uint64_t units) { booked_until_.fetch_sub(time_for(units), std::memory_order_relaxed); }

    // Another node has used these against the same limit. They are made up for from idle time, or else by
    // halving the rate here, so two busy nodes get half each. Only for a limit that one shard has to itself.
    void owe(uint64_t units);

private:
    static constexpr Nanos max_debt = second;

    Nanos time_for(uint64_t units) const;
    Nanos repay(Nanos idle_time, Nanos most);

    const double unit_time_;
    std::atomic<Nanos> booked_until_ = 0;
    Nanos debt_ = 0;
};

}  // namespace svc
