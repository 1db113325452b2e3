// One of libfabric's providers, opened on the device that has this node's address.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include <span>
#include <string>

#include "core/socket_address.h"
#include "drivers/fabric/library.h"

namespace svc::fabric {

// All of it throws Error.
class Provider {
public:
    // Of an endpoint's sends, and of its receives.
    static constexpr size_t queue_depth = 32;

    Provider(const std::string& name, const SocketAddress& address);

    bool is_tcp() const { return is_tcp_; }
    const SocketAddress& address() const { return address_; }
    fid_eq& events() { return *events_; }

    Owned<fid_pep> listen();
    Owned<fid_mr> register_memory(std::span<std::byte> bytes);
    Owned<fid_cq> open_queue(size_t endpoints);
    Owned<fid_ep> open_shared_receives();
    // Describes a connection from this node, for `open_endpoint`.
    Owned<fi_info> route_to(const SocketAddress& partner) const;
    // Only its receives and its failures show in `queue`.
    Owned<fid_ep> open_endpoint(fi_info& route, fid_cq& queue);

    static int descriptor_of(fid& queue);
    // True if the queue is empty, and its descriptor will be ready once it is not. Never throws.
    bool may_sleep_on(fid& queue);

private:
    bool is_tcp_;
    SocketAddress address_;
    Owned<fi_info> info_;
    Owned<fid_fabric> fabric_;
    Owned<fid_eq> events_;
    Owned<fid_domain> domain_;
};

}  // namespace svc::fabric
