// A node's iSCSI target: all that management wires. Make it, use it and destroy it on its shard.
//
// All TCP portals form one target port and all iSER portals another, so that a port's name and number, by
// which reservations are kept, do not depend on the addresses in the configuration or on their order.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "core/reactor.h"
#include "core/socket_address.h"
#include "drivers/scsi/transport.h"

namespace svc::rdma {
class Context;
}

namespace svc::iscsi {

class Server {
public:
    // It uses this many relative port ids, from `first_relative_port` on: TCP's, then iSER's.
    static constexpr uint16_t relative_port_count = 2;

    Server(Reactor& reactor, scsi::Target& target, std::string_view target_name,
           uint16_t first_relative_port);
    // Only once `stop` is done, or if the reactor has not turned since the first `listen`.
    ~Server();

    // Throws Error. Returns the address that was bound, which tells the port if `address` has none.
    SocketAddress listen_tcp(const SocketAddress& address);
    // Throws Error. `adapters` outlives the server.
    void listen_iser(rdma::Context& adapters, const SocketAddress& address);

    // One for each transport that is listening.
    std::vector<scsi::TargetPort> ports() const;

    // Stops listening and ends every session. `stopped` runs from the run queue once each nexus is closed.
    void stop(Callback stopped);

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::iscsi
