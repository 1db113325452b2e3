#include "mgmt/front_end.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/iscsi/server.h"
#include "drivers/rdma/context.h"

namespace svc::mgmt {
namespace {

constexpr uint16_t first_iscsi_port = 1;
constexpr uint16_t first_srp_port = first_iscsi_port + iscsi::Server::relative_port_count;

}  // namespace

std::string target_name(const System& system) {
    return fmt::format("iqn.2026-12.org.svcnode:{:016x}.node{}", system.id, node_id);
}

uint64_t ioc_guid(const System& system) { return system.id; }

uint64_t srp_id_ext(size_t place) { return uint64_t{node_id} << 16 | (place + 1); }

std::vector<std::string> place_srp_ports(const System& system, const std::vector<rdma::Address>& addresses) {
    std::vector<std::string> unplaced;
    unplaced.reserve(addresses.size());
    for (const rdma::Address& address : addresses) unplaced.push_back(address.text());
    std::vector<std::string> places = system.srp_ports;
    for (std::string& place : places)
        if (std::erase(unplaced, place) == 0) place.clear();
    for (const std::string& address : unplaced) {
        const auto vacant = std::find(places.begin(), places.end(), "");
        (vacant != places.end() ? *vacant : places.emplace_back()) = address;
    }
    return places;
}

std::vector<srp::PortConfig> srp_ports(const System& system, const Settings& settings) {
    std::vector<srp::PortConfig> ports;
    for (const rdma::Address& address : settings.srp) {
        const auto& places = system.srp_ports;
        const auto place =
            static_cast<size_t>(std::find(places.begin(), places.end(), address.text()) - places.begin());
        ports.push_back(
            {address, srp_id_ext(place), ioc_guid(system), static_cast<uint16_t>(first_srp_port + place)});
    }
    return ports;
}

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

FrontEnd::FrontEnd(Reactor& reactor, BufferSource& parameter_buffers, scsi::StateStore& states,
                   const System& system)
    : reactor_(reactor), scsi_(reactor.shard(), parameter_buffers, states, target_name(system)) {}

FrontEnd::~FrontEnd() = default;

void FrontEnd::set_host(const Host& host) { scsi_.set_host({host.serial, host.ports, host.chap}); }

void FrontEnd::listen(const Settings& settings, const System& system, std::span<std::byte> pages) {
    if (!settings.srp.empty() || !settings.iser.empty())
        rdma_ = std::make_unique<rdma::Context>(reactor_, pages);

    iscsi_ = std::make_unique<iscsi::Server>(reactor_, scsi_, target_name(system), first_iscsi_port);
    for (const SocketAddress& address : settings.iscsi)
        log::info("listening for iSCSI on {}", iscsi_->listen_tcp(address).text());
    for (const rdma::Address& address : settings.iser) {
        iscsi_->listen_iser(*rdma_, address.socket);
        log::info("listening for iSER on {}", address.text());
    }
    for (const scsi::TargetPort& port : iscsi_->ports()) scsi_.add_port(port);

    if (settings.srp.empty()) return;
    srp_ = std::make_unique<srp::Server>(*rdma_, scsi_);
    for (const srp::PortConfig& port : srp_ports(system, settings)) {
        srp_->listen(port);
        scsi_.add_port({scsi::Protocol::srp, port.relative_id,
                        fmt::format("{:016x}{:016x}", port.id_ext, port.ioc_guid)});
        log::info("listening for SRP on {}", port.address.text());
    }
}

std::vector<srp::PortStatus> FrontEnd::srp_status() const {
    return srp_ ? srp_->ports() : std::vector<srp::PortStatus>();
}

void FrontEnd::stop(Pending& pending) {
    if (iscsi_) iscsi_->stop(pending.add());
    if (srp_) srp_->stop(pending.add());
}

}  // namespace svc::mgmt
