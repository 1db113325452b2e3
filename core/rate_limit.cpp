#include "core/rate_limit.h"

#include <algorithm>
#include <cmath>

namespace svc {

// The bound keeps sums in range, whatever another node claims to have used.
Nanos RateLimit::time_for(uint64_t units) const {
    return std::llround(std::min(static_cast<double>(units) * unit_time_, 1000.0 * second));
}

Nanos RateLimit::book(Nanos now, uint64_t units) {
    if (!applies_to(units)) return now;
    const Nanos earliest = now - max_credit;
    Nanos before = booked_until_.load(std::memory_order_relaxed);
    Nanos length = time_for(units);
    if (debt_ > 0) length += repay(std::max<Nanos>(earliest - before, 0), length);
    Nanos start = 0;
    do start = std::max(before, earliest);
    while (!booked_until_.compare_exchange_weak(before, start + length, std::memory_order_relaxed));
    return start;
}

// Returns what the booking must add.
Nanos RateLimit::repay(Nanos idle_time, Nanos most) {
    debt_ -= std::min(debt_, idle_time);
    const Nanos instalment = std::min(debt_, most);
    debt_ -= instalment;
    return instalment;
}

void RateLimit::owe(uint64_t units) { debt_ = std::min(debt_, max_debt) + time_for(units); }

}  // namespace svc
