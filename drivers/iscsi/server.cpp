#include "drivers/iscsi/server.h"

#include <list>

#include "core/page_buffer.h"
#include "drivers/iscsi/iser_mover.h"
#include "drivers/iscsi/session.h"
#include "drivers/iscsi/tcp_listener.h"
#include "drivers/iscsi/tcp_mover.h"
#include "drivers/rdma/context.h"

namespace svc::iscsi {
namespace {

// Room for half a window of 4 KiB writes, and small enough to stay in the CPU's cache.
constexpr size_t receive_buffer_pages = 72;

}  // namespace

struct Server::Station {
    Station(Reactor& on, scsi::Target& target, Roll& roll)
        : reactor(on), sessions(on.shard(), target, roll) {}

    void admit(FileDescriptor socket, const Endpoints& endpoints) {
        sessions.admit(std::make_unique<TcpMover>(reactor, std::move(socket), receive_buffer.bytes()),
                       endpoints);
    }

    void admit(std::unique_ptr<rdma::Connection> connection, const PortalGroup& group) {
        if (!connection) return sessions.stop_expecting();
        const Endpoints endpoints{group, connection->request().local, connection->request().peer};
        sessions.admit(std::make_unique<IserMover>(std::move(connection)), endpoints);
    }

    Reactor& reactor;
    PageBuffer receive_buffer{receive_buffer_pages};
    SessionTable sessions;
};

struct Server::Entrance {
    Entrance(Station& own, std::string_view target_name, uint16_t first_relative_port)
        : tcp(Transport::tcp, target_name, first_relative_port),
          iser(Transport::iser, target_name, first_relative_port),
          stations{&own},
          dealer(own.sessions) {}

    void deal(FileDescriptor socket, const Endpoints& endpoints) {
        const uint32_t shard = dealer.deal();
        const auto parcel = std::make_shared<FileDescriptor>(std::move(socket));
        dealer.crew().run(shard, [station = stations[shard], parcel, endpoints] {
            station->admit(std::move(*parcel), endpoints);
        });
    }

    void deal(rdma::Context& adapters, std::unique_ptr<rdma::Connection> connection) {
        const uint32_t shard = dealer.deal();
        adapters.hand_over(std::move(connection), shard, [this, station = stations[shard]](auto arrived) {
            station->admit(std::move(arrived), iser);
        });
    }

    PortalGroup tcp;
    PortalGroup iser;
    std::vector<Station*> stations;
    Dealer dealer;
    std::list<TcpListener> tcp_listeners;
    std::vector<std::unique_ptr<rdma::Listener>> iser_listeners;
};

Server::Server(Reactor& reactor, scsi::Target& target, std::string_view target_name,
               uint16_t first_relative_port)
    : roll_(std::make_shared<Roll>()),
      station_(std::make_unique<Station>(reactor, target, *roll_)),
      entrance_(std::make_unique<Entrance>(*station_, target_name, first_relative_port)) {}

Server::Server(Reactor& reactor, scsi::Target& target, const Server& first)
    : roll_(first.roll_), station_(std::make_unique<Station>(reactor, target, *roll_)) {}

Server::~Server() = default;

void Server::spread(Mesh& mesh, const std::vector<Server*>& servers) {
    std::vector<SessionTable*> tables;
    entrance_->stations.clear();
    for (const Server* server : servers)
        tables.push_back(&entrance_->stations.emplace_back(server->station_.get())->sessions);
    entrance_->dealer.spread(mesh, std::move(tables));
}

SocketAddress Server::listen_tcp(const SocketAddress& address) {
    const auto deal = [this](FileDescriptor socket, const Endpoints& endpoints) {
        entrance_->deal(std::move(socket), endpoints);
    };
    const TcpListener& listener = entrance_->tcp_listeners.emplace_back(station_->reactor, entrance_->dealer,
                                                                        entrance_->tcp, address, deal);
    return entrance_->tcp.portals.emplace_back(listener.address());
}

void Server::listen_iser(rdma::Context& adapters, const SocketAddress& address) {
    const auto deal = [this, &adapters](auto connection) {
        entrance_->deal(adapters, std::move(connection));
    };
    entrance_->iser_listeners.push_back(adapters.listen({address}, deal));
    entrance_->iser.portals.push_back(address);
}

std::vector<scsi::TargetPort> Server::ports() const {
    std::vector<scsi::TargetPort> ports;
    for (const PortalGroup* group : {&entrance_->tcp, &entrance_->iser})
        if (!group->portals.empty()) ports.push_back(group->port);
    return ports;
}

void Server::stop(Callback stopped) {
    entrance_->tcp_listeners.clear();
    entrance_->iser_listeners.clear();
    entrance_->dealer.close_all(stopped);
}

}  // namespace svc::iscsi
