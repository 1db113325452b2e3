// Where an RDMA listener waits: an IP address, on any fabric, or a port's GID on native InfiniBand.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/socket_address.h"

namespace svc::rdma {

struct Address {
    static constexpr uint16_t default_partition = 0xffff;

    // "192.0.2.1:5555", "[2001:db8::1]:5555", or "ib:[GID]:5555" with an optional ",pkey=8001". Throws Error.
    static Address parse(std::string_view text, uint16_t default_port = 0);
    std::string text() const;

    // These two are for native InfiniBand. The kernel lets a program bind no service ID outside this range.
    uint64_t service_id() const { return 0x013f0000U | socket.port(); }
    std::string gid() const;  // 32 hex digits.

    SocketAddress socket;  // On native InfiniBand, the GID stands where an IPv6 address would.
    bool native = false;
    uint16_t partition = default_partition;
};

}  // namespace svc::rdma
