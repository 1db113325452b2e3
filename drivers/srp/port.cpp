#include "drivers/srp/port.h"

#include <utility>

#include "core/log.h"
#include "drivers/srp/resources.h"

namespace svc::srp {

Port::Port(Resources& resources, const PortConfig& config)
    : resources_(resources),
      config_(config),
      identity_{scsi::Protocol::srp, config.relative_id, port_name(config.id_ext, config.ioc_guid)} {}

std::optional<Login> Port::screen(std::unique_ptr<rdma::Connection>& connection) {
    const std::string peer = connection->request().peer.host();
    auto login = Login::parse(connection->request().private_data, config_.address.native);
    if (!login) {
        log::warning("SRP: refused a connection from {} to {}: it sent no SRP login", peer,
                     config_.address.text());
        ++counters_.rejected_logins;
        connection->reject(bytes_of(Login().reject(RejectReason::unspecified)));
        return std::nullopt;
    }
    auto refusal = login->check(identity_.name);
    if (!refusal && !resources_.target.recognize({scsi::Protocol::srp, login->initiator}, peer))
        refusal = {RejectReason::unspecified, "no host has this port"};
    if (!refusal) return login;
    Channel(resources_, counters_, std::move(connection), *login).refuse(*refusal);
    return std::nullopt;
}

// Each nexus keeps one hold, so its successor comes to this shard until it has drained.
void Port::admit(std::unique_ptr<rdma::Connection> connection, const Login& login) {
    if (!connection) {
        ++counters_.rejected_logins;
        return resources_.roll.release_shard(login.initiator);
    }
    const auto [nexus, is_new] = nexuses_.try_emplace(login.initiator, *this, resources_, login.initiator);
    if (is_new)
        ++resources_.nexus_count;
    else
        resources_.roll.release_shard(login.initiator);
    nexus->second.join(std::make_unique<Channel>(resources_, counters_, std::move(connection), login));
}

void Port::forget(const std::string& initiator) {
    resources_.roll.release_shard(initiator);
    nexuses_.erase(nexuses_.find(initiator));  // Not by key, which lives in the nexus.
    if (--resources_.nexus_count == 0) resources_.last_nexus_gone.sched_signal_all();
}

void Port::stop() {
    for (auto& [initiator, nexus] : nexuses_)
        nexus.log_out(LogoutReason::unspecified, "the node is stopping");
}

PortStatus Port::status() const {
    PortStatus status{.config = config_, .counters = counters_};
    for (const auto& [initiator, nexus] : nexuses_) nexus.add_to(status);
    return status;
}

}  // namespace svc::srp
