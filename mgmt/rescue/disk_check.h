// `svcnode --check-disks`: verifies labels, copies of the configuration, who owns each extent, and map pages.
// It needs no state_dir, and neither writes nor locks a disk.
#pragma once

#include "mgmt/settings.h"

namespace svc::mgmt::rescue {

// Prints a line for each damaged thing, and a summary. False if there is any. Throws Error.
bool check_disks(const Settings& settings);

}  // namespace svc::mgmt::rescue
