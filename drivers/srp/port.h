// One target port: a listener, which checks each login and hands it to its initiator's nexus.
#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "drivers/rdma/connection.h"
#include "drivers/srp/nexus.h"
#include "drivers/srp/server.h"

namespace svc::srp {

class Port {
public:
    // Throws Error.
    Port(Resources& resources, const PortConfig& config);

    const scsi::TargetPort& identity() const { return identity_; }
    PortStatus status() const;
    void stop();
    // Destroys that initiator's nexus.
    void forget(const std::string& initiator);

private:
    void on_request(std::unique_ptr<rdma::Connection> connection);

    Resources& resources_;
    PortConfig config_;
    scsi::TargetPort identity_;
    Counters counters_;
    std::unordered_map<std::string, Nexus> nexuses_;
    std::unique_ptr<rdma::Listener> listener_;
};

}  // namespace svc::srp
