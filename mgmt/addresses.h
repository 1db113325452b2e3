#pragma once

#include <vector>

#include "core/socket_address.h"

namespace svc::mgmt {

// Those at which others reach a listener. Throws Error.
std::vector<SocketAddress> reachable_addresses(const SocketAddress& listener);

}  // namespace svc::mgmt
