#include "drivers/rdma/native_address.h"

#include <endian.h>

#include <cstring>

namespace svc::rdma {

sockaddr_ib to_native(const Address& address) {
    sockaddr_ib native{.sib_family = AF_IB,
                       .sib_pkey = htobe16(address.partition),
                       .sib_sid = htobe64(address.service_id()),
                       .sib_sid_mask = ~uint64_t{0}};
    std::memcpy(&native.sib_addr, &reinterpret_cast<const sockaddr_in6*>(address.socket.get())->sin6_addr,
                sizeof native.sib_addr);
    return native;
}

SocketAddress to_socket_address(const sockaddr& address) {
    if (address.sa_family != AF_IB) return SocketAddress(address);
    const auto& native = reinterpret_cast<const sockaddr_ib&>(address);
    sockaddr_in6 result{.sin6_family = AF_INET6,
                        .sin6_port = htons(static_cast<uint16_t>(be64toh(native.sib_sid)))};
    std::memcpy(&result.sin6_addr, &native.sib_addr, sizeof result.sin6_addr);
    return SocketAddress(reinterpret_cast<const sockaddr&>(result));
}

}  // namespace svc::rdma
