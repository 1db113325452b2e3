// Spreads the credits that destage frees over the time until it frees the next. A back end finishes many runs
// at once, as when they share an fdatasync, and writers that wait for frames would rush and stall in turn.
#pragma once

#include <cstdint>

#include "cache/lease_source.h"
#include "core/shard.h"

namespace svc::cache {

class CreditDrip {
public:
    CreditDrip(Shard& shard, Quota& quota) : shard_(shard), quota_(quota), timer_(shard) {}

    // Before the pages of a run that took this long are released. Holds back nothing unless a writer has
    // lately waited.
    void hold_back(uint32_t pages, Nanos run_time);
    // Once nothing is left to destage. One lump may do that while writers still wait, and the drip then goes
    // on.
    void release_if_unwanted();

private:
    void schedule();
    void drip();

    Shard& shard_;
    Quota& quota_;
    Timer timer_;
    uint32_t held_ = 0;   // Of the pool's share only, so other pools and the partner see no difference.
    Nanos run_time_ = 0;  // A recent average.
    Nanos scarce_until_ = 0;
    Nanos last_drip_ = 0;
};

}  // namespace svc::cache
