// One target port on one shard. Shard 0's checks each login, and that of the initiator's shard hands it to
// its nexus.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

#include "drivers/rdma/connection.h"
#include "drivers/srp/nexus.h"
#include "drivers/srp/server.h"

namespace svc::srp {

class Port {
public:
    Port(Resources& resources, const PortConfig& config);

    const scsi::TargetPort& identity() const { return identity_; }
    PortStatus status() const;
    // Refuses the connection and returns nothing, unless it is a host's valid login.
    std::optional<Login> screen(std::unique_ptr<rdma::Connection>& connection);
    // Takes over a hold on the initiator's shard. `connection` is null if it was lost on the way.
    void admit(std::unique_ptr<rdma::Connection> connection, const Login& login);
    void stop();
    // Destroys that initiator's nexus.
    void forget(const std::string& initiator);

private:
    Resources& resources_;
    PortConfig config_;
    scsi::TargetPort identity_;
    Counters counters_;
    std::unordered_map<std::string, Nexus> nexuses_;
};

}  // namespace svc::srp
