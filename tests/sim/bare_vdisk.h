// A vdisk as the array alone has it, through an estate of its own and with no cache, paths or nodes.
#pragma once

#include "tests/sim/site.h"

namespace svc::sim {

// Its group must be at rest, and its caches drained. It leaves the array as it was.
void check_back_end(Site& site, uint64_t vdisk);
// The same for one that has been released; and writes a little, as the group that it has moved to would.
void use_elsewhere(Site& site, uint64_t vdisk);

}  // namespace svc::sim
