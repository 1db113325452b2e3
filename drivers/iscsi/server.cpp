#include "drivers/iscsi/server.h"

#include <list>

#include "core/page_buffer.h"
#include "drivers/iscsi/iser_mover.h"
#include "drivers/iscsi/session.h"
#include "drivers/iscsi/tcp_listener.h"
#include "drivers/rdma/context.h"

namespace svc::iscsi {
namespace {

// Room for half a window of 4 KiB writes, and small enough to stay in the CPU's cache.
constexpr size_t receive_buffer_pages = 72;

}  // namespace

struct Server::Parts {
    Parts(Reactor& on, scsi::Target& target, std::string_view target_name, uint16_t first_relative_port)
        : reactor(on),
          tcp(Transport::tcp, target_name, first_relative_port),
          iser(Transport::iser, target_name, first_relative_port),
          sessions(on.shard(), target) {}

    Reactor& reactor;
    PortalGroup tcp;
    PortalGroup iser;
    PageBuffer receive_buffer{receive_buffer_pages};
    SessionTable sessions;
    std::list<TcpListener> tcp_listeners;
    std::vector<std::unique_ptr<rdma::Listener>> iser_listeners;
};

Server::Server(Reactor& reactor, scsi::Target& target, std::string_view target_name,
               uint16_t first_relative_port)
    : parts_(std::make_unique<Parts>(reactor, target, target_name, first_relative_port)) {}

Server::~Server() = default;

SocketAddress Server::listen_tcp(const SocketAddress& address) {
    const TcpListener& listener = parts_->tcp_listeners.emplace_back(
        parts_->reactor, parts_->sessions, parts_->tcp, parts_->receive_buffer.bytes(), address);
    return parts_->tcp.portals.emplace_back(listener.address());
}

void Server::listen_iser(rdma::Context& adapters, const SocketAddress& address) {
    const auto admit = [&parts = *parts_](std::unique_ptr<rdma::Connection> connection) {
        const Endpoints endpoints{parts.iser, connection->request().local, connection->request().peer};
        parts.sessions.admit(std::make_unique<IserMover>(std::move(connection)), endpoints);
    };
    parts_->iser_listeners.push_back(adapters.listen({address}, admit));
    parts_->iser.portals.push_back(address);
}

std::vector<scsi::TargetPort> Server::ports() const {
    std::vector<scsi::TargetPort> ports;
    for (const PortalGroup* group : {&parts_->tcp, &parts_->iser})
        if (!group->portals.empty()) ports.push_back(group->port);
    return ports;
}

void Server::stop(Callback stopped) {
    parts_->tcp_listeners.clear();
    parts_->iser_listeners.clear();
    parts_->sessions.close_all(stopped);
}

}  // namespace svc::iscsi
