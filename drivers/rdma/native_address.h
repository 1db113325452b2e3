// AF_IB socket addresses, as the connection manager takes and gives them on native InfiniBand.
#pragma once

#include <infiniband/ib.h>

#include "drivers/rdma/address.h"

namespace svc::rdma {

// It matches that one service ID, in that partition, on the port with that GID.
sockaddr_ib to_native(const Address& address);
// Takes AF_IB too, whose GID then stands where an IPv6 address would.
SocketAddress to_socket_address(const sockaddr& address);

}  // namespace svc::rdma
