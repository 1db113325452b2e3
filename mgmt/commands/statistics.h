// What the commands that show statistics share.
#pragma once

#include "mgmt/commands/nodes.h"

namespace svc::mgmt {

[[noreturn]] void refuse_silent(const NodeInfo& node);

std::vector<Command> traffic_listings();

}  // namespace svc::mgmt
