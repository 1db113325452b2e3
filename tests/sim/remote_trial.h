// One seed with two systems, from start to end.
#pragma once

#include <string>

namespace svc::sim {

void remote_copy_under_faults(const std::string& folder);

}  // namespace svc::sim
