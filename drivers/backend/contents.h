// Recognises what a disk holds, with libblkid, whichever kind of path it was read through.
#pragma once

#include <string>

#include "drivers/backend/registry.h"

namespace svc::backend {

// Such as "a file system (ext4)"; empty if nothing is known. Throws Error. Not for a shard.
std::string describe_contents(const DiskSample& sample);

}  // namespace svc::backend
