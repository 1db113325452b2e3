// The end of the node's log, which it keeps in memory because it does not know where standard error goes.
#pragma once

#include <string>
#include <vector>

namespace svc::log {

inline constexpr size_t recent_line_count = 4096;

// Oldest first, without their line ends. Empty if there is no `Writer`.
std::vector<std::string> recent_lines();

}  // namespace svc::log
