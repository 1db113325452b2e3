// A node's iSCSI target: all that management wires. Each shard has a server, which is made and used there.
// The first one listens, and deals the connections out.
//
// All TCP portals form one target port and all iSER portals another, so that a port's name and number, by
// which reservations are kept, do not depend on the addresses in the configuration or on their order.
#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "core/courier.h"
#include "core/reactor.h"
#include "core/socket_address.h"
#include "drivers/scsi/transport.h"

namespace svc::rdma {
class Context;
}

namespace svc::iscsi {

class Roll;

class Server {
public:
    // It uses this many relative port ids, from `first_relative_port` on: TCP's, then iSER's.
    static constexpr uint16_t relative_port_count = 2;

    Server(Reactor& reactor, scsi::Target& target, std::string_view target_name,
           uint16_t first_relative_port);
    // For each further shard. Only `first` is called after this.
    Server(Reactor& reactor, scsi::Target& target, const Server& first);
    // Only once `stop` is done, or if the reactor has not turned since the first `listen`.
    ~Server();

    // One server for each shard of the mesh, from this one on. Then start all listeners in one turn, since
    // the other shards read the list of portals.
    void spread(Mesh& mesh, const std::vector<Server*>& servers);

    // Throws Error. Returns the address that was bound, which tells the port if `address` has none.
    SocketAddress listen_tcp(const SocketAddress& address);
    // Throws Error. `adapters` outlives the server, and is spread over the same shards.
    void listen_iser(rdma::Context& adapters, const SocketAddress& address);

    // One for each transport that is listening.
    std::vector<scsi::TargetPort> ports() const;

    // Stops listening and ends every shard's sessions. `stopped` runs later, once each nexus is closed.
    void stop(Callback stopped);

private:
    struct Station;
    struct Entrance;

    std::shared_ptr<Roll> roll_;
    std::unique_ptr<Station> station_;
    std::unique_ptr<Entrance> entrance_;  // Only the first server has one.
};

}  // namespace svc::iscsi
