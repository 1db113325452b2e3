// Checks that look behind the hosts' view: into the caches, and at the back end alone.
#pragma once

#include "tests/sim/site.h"

namespace svc::sim {

// A write is being acknowledged. If `undisturbed`, the record has stood since it began.
void check_safe(Site& site, const VdiskRecord& vdisk, uint32_t write, bool undisturbed);
// A write has been promised to be stable.
void check_stable(Site& site, const VdiskRecord& vdisk, uint32_t write);

// Reads the vdisk from the array, through layers of its own.
void check_back_end(Site& site, const VdiskRecord& vdisk);
// The same, and writes a little, as the group that it has moved to would.
void use_elsewhere(Site& site, const VdiskRecord& vdisk);

// How much of each of a resting node's pools is free. Its process must be awake.
using Pools = std::map<std::string, int64_t>;
Pools measure_pools(Node& node);

// Calls `visit(first, count)` for ranges that cover every sector that hosts have written.
void for_each_written_range(const History& sectors, uint32_t end,
                            const std::function<void(uint32_t, uint32_t)>& visit);

}  // namespace svc::sim
