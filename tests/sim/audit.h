// Checks that look behind the hosts' view: into the caches, and at the back end alone.
#pragma once

#include "tests/sim/site.h"

namespace svc::sim {

// A write is being acknowledged. If `undisturbed`, the record has stood since it began.
void check_safe(Site& site, const VdiskRecord& vdisk, uint32_t write, bool undisturbed);
// A write has been promised to be stable.
void check_stable(Site& site, const VdiskRecord& vdisk, uint32_t write);

// How much of each of a resting node's pools is free. Its process must be awake.
using Pools = std::map<std::string, int64_t>;
Pools measure_pools(Node& node);

}  // namespace svc::sim
