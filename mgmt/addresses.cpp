#include "mgmt/addresses.h"

#include <ifaddrs.h>
#include <net/if.h>

#include "core/error.h"

namespace svc::mgmt {

std::vector<SocketAddress> reachable_addresses(const SocketAddress& listener) {
    if (!listener.is_wildcard()) return {listener};
    ifaddrs* first = nullptr;
    if (getifaddrs(&first) != 0) throw Error("cannot list this machine's addresses: {}", errno_text(errno));
    std::vector<SocketAddress> outer;
    std::vector<SocketAddress> loopback;
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
        if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != listener.family()) continue;
        const SocketAddress address = SocketAddress(*each->ifa_addr).with_port(listener.port());
        const bool link_local = address.host().find('%') != std::string::npos;
        if ((each->ifa_flags & IFF_UP) == 0 || link_local) continue;
        ((each->ifa_flags & IFF_LOOPBACK) != 0 ? loopback : outer).push_back(address);
    }
    freeifaddrs(first);
    return outer.empty() ? loopback : outer;
}

}  // namespace svc::mgmt
