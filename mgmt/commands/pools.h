// A pool's capacities, which the system's are the sum of.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

struct PoolUsage {
    PoolUsage& operator+=(const PoolUsage& other);
    uint64_t overallocation() const { return capacity == 0 ? 0 : 100 * virtual_capacity / capacity; }

    uint64_t capacity = 0;
    uint64_t free = 0;
    uint64_t virtual_capacity = 0;
};

PoolUsage usage_of(Job& job, const Pool& pool);

// SVC's clients read these of pools and of the system. Nothing is compressed, and there is one tier.
void add_reduction_fields(Row& row);
void add_tiers(Row& row, const PoolUsage& usage);

}  // namespace svc::mgmt
