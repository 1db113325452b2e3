// A pool's capacities, which the system's are the sum of.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

struct PoolUsage {
    PoolUsage& operator+=(const PoolUsage& other);
    uint64_t overallocation() const { return capacity == 0 ? 0 : 100 * virtual_capacity / capacity; }

    uint64_t capacity = 0;
    uint64_t free = 0;
    uint64_t virtual_capacity = 0;  // The sizes of its copies.
    uint64_t real = 0;              // What they have of the pool.
    uint64_t used = 0;              // What their data takes of that.
};

// What `usage_of` needs of the vdisks' owners. Ask before looking at the configuration.
std::map<uint64_t, VdiskFacts> facts_of_thin_vdisks(Job& job);
PoolUsage usage_of(const Job& job, const Pool& pool, const std::map<uint64_t, VdiskFacts>& facts);

// SVC's clients read these of pools and of the system. Nothing is compressed, and there is one tier.
void add_reduction_fields(Row& row);
void add_tiers(Row& row, const PoolUsage& usage);

}  // namespace svc::mgmt
