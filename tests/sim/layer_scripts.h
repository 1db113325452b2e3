// Promises of the layers that random faults cannot check, as they excuse every error.
#pragma once

#include <string>

namespace svc::sim {

// No command fails while either array is lost, and only what has changed is copied afterwards.
void mirror_loses_an_array(const std::string& folder);
// Only a write that needs space fails, and UNMAP or more space cures that.
void pool_fills_up(const std::string& folder);

}  // namespace svc::sim
