#include "mgmt/front_end.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "drivers/iscsi/server.h"
#include "drivers/rdma/context.h"
#include "mgmt/addresses.h"

namespace svc::mgmt {
namespace {

uint32_t place_of(const std::vector<std::string>& places, const rdma::Address& address) {
    return static_cast<uint32_t>(std::ranges::find(places, address.text()) - places.begin());
}

template <class Transport>
void spread_over(Mesh& mesh, const std::vector<std::unique_ptr<Transport>>& by_shard) {
    std::vector<Transport*> all;
    all.reserve(by_shard.size());
    for (const auto& each : by_shard) all.push_back(each.get());
    if (!all.empty()) all.front()->spread(mesh, all);
}

}  // namespace

std::string console_address(const Settings& settings) {
    if (!settings.rest) return "";
    const std::vector<SocketAddress> addresses = reachable_addresses(*settings.rest);
    if (addresses.empty()) return "";
    // SVC's clients give its host to a partner, as this system's fabric address.
    const auto& fabric = settings.fabric_advertise ? settings.fabric_advertise : settings.fabric_listen;
    if (settings.rest->is_wildcard() && fabric && !fabric->is_wildcard() &&
        fabric->family() == settings.rest->family())
        return fabric->with_port(settings.rest->port()).text();
    return addresses.front().text();
}

std::string target_name(const System& system, uint32_t node) {
    return fmt::format("iqn.2026-12.org.svcnode:{:016x}.node{}", system.id, node);
}

uint64_t ioc_guid(const System& system) { return system.id; }

uint64_t srp_id_ext(uint32_t node, uint32_t place) { return uint64_t{node} << 16 | (place + 1); }

srp::PortConfig srp_port(const System& system, uint32_t node, uint32_t place, const rdma::Address& address) {
    const uint32_t relative_id = scsi::first_relative_port(node) + iscsi::Server::relative_port_count + place;
    return {address, srp_id_ext(node, place), ioc_guid(system), static_cast<uint16_t>(relative_id)};
}

std::vector<std::string> place_srp_ports(std::vector<std::string> places,
                                         const std::vector<rdma::Address>& addresses) {
    std::vector<std::string> unplaced;
    unplaced.reserve(addresses.size());
    for (const rdma::Address& address : addresses) unplaced.push_back(address.text());
    for (std::string& place : places)
        if (std::erase(unplaced, place) == 0) place.clear();
    for (const std::string& address : unplaced) {
        const auto vacant = std::find(places.begin(), places.end(), "");
        (vacant != places.end() ? *vacant : places.emplace_back()) = address;
    }
    return places;
}

NodeProfile profile_of(uint32_t node, const Settings& settings, const std::vector<std::string>& srp_places) {
    NodeProfile profile{.serial = node, .cache_bytes = settings.cache_bytes, .ups = settings.ups};
    for (const SocketAddress& listener : settings.iscsi)
        for (const SocketAddress& address : reachable_addresses(listener))
            profile.iscsi.push_back(address.text());
    for (const rdma::Address& listener : settings.iser)
        for (const SocketAddress& address : reachable_addresses(listener.socket))
            profile.iser.push_back(address.text());
    for (const rdma::Address& listener : settings.srp) {
        rdma::Address reachable = listener;
        for (const SocketAddress& address : reachable_addresses(listener.socket)) {
            reachable.socket = address;
            profile.srp.push_back({reachable.text(), place_of(srp_places, listener)});
        }
    }
    return profile;
}

FrontEnd::FrontEnd(std::vector<Seat> seats, Mesh* mesh, const System& system, uint32_t node)
    : seats_(std::move(seats)), mesh_(mesh), system_(system), node_(node) {}

FrontEnd::~FrontEnd() = default;

void FrontEnd::listen(const Settings& settings, const std::vector<std::string>& srp_places,
                      std::span<std::byte> pages,
                      const std::function<void(const scsi::TargetPort&)>& add_port) {
    for (const Seat& seat : seats_) seat.reactor.call([&] { add_transports(seat, settings, pages); });
    std::vector<rdma::Device*> devices;
    seats_.front().reactor.call([&] {
        if (mesh_ != nullptr) spread();
        open_ports(settings, srp_places, add_port);
        if (!rdma_.empty()) devices = rdma_.front()->devices();
    });
    // Now, so that too low a memlock limit stops the start and not some host's login.
    for (size_t shard = 1; shard < seats_.size(); ++shard)
        for (rdma::Device* device : devices)
            seats_[shard].reactor.call([&] { rdma_[shard]->share(*device); });
}

void FrontEnd::add_transports(const Seat& seat, const Settings& settings, std::span<std::byte> pages) {
    const bool first = iscsi_.empty();
    if (!settings.srp.empty() || !settings.iser.empty())
        rdma_.push_back(std::make_unique<rdma::Context>(seat.reactor, pages));
    iscsi_.push_back(first ? std::make_unique<iscsi::Server>(seat.reactor, seat.target,
                                                             target_name(system_, node_),
                                                             scsi::first_relative_port(node_))
                           : std::make_unique<iscsi::Server>(seat.reactor, seat.target, *iscsi_.front()));
    if (settings.srp.empty()) return;
    srp_.push_back(first ? std::make_unique<srp::Server>(*rdma_.back(), seat.target)
                         : std::make_unique<srp::Server>(*rdma_.back(), seat.target, *srp_.front()));
}

void FrontEnd::spread() {
    spread_over(*mesh_, rdma_);
    spread_over(*mesh_, iscsi_);
    spread_over(*mesh_, srp_);
}

void FrontEnd::open_ports(const Settings& settings, const std::vector<std::string>& srp_places,
                          const std::function<void(const scsi::TargetPort&)>& add_port) {
    iscsi::Server& iscsi = *iscsi_.front();
    for (const SocketAddress& address : settings.iscsi)
        log::info("listening for iSCSI on {}", iscsi.listen_tcp(address).text());
    for (const rdma::Address& address : settings.iser) {
        iscsi.listen_iser(*rdma_.front(), address.socket);
        log::info("listening for iSER on {}", address.text());
    }
    for (const scsi::TargetPort& port : iscsi.ports()) add_port(port);

    for (const rdma::Address& address : settings.srp) {
        const srp::PortConfig port = srp_port(system_, node_, place_of(srp_places, address), address);
        srp_.front()->listen(port);
        add_port({scsi::Protocol::srp, port.relative_id,
                  fmt::format("{:016x}{:016x}", port.id_ext, port.ioc_guid)});
        log::info("listening for SRP on {}", port.address.text());
    }
}

std::vector<srp::PortStatus> FrontEnd::srp_status() const {
    std::vector<srp::PortStatus> ports;
    if (srp_.empty()) return ports;
    seats_.front().reactor.call([&] { ports = srp_.front()->ports(); });
    for (size_t shard = 1; shard < srp_.size(); ++shard)
        seats_[shard].reactor.call([&] { srp::add_to(ports, srp_[shard]->ports()); });
    return ports;
}

void FrontEnd::stop(Pending& pending) {
    seats_.front().reactor.call([&] {
        if (!iscsi_.empty()) iscsi_.front()->stop(pending.add());
        if (!srp_.empty()) srp_.front()->stop(pending.add());
    });
}

}  // namespace svc::mgmt
