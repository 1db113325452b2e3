// All that hosts talk to: the SCSI layer and the transports. It belongs to the shard.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "drivers/scsi/server.h"
#include "drivers/srp/server.h"
#include "mgmt/records.h"
#include "mgmt/settings.h"
#include "mgmt/shard_thread.h"

namespace svc::iscsi {
class Server;
}

namespace svc::mgmt {

// A system of one node. These stay the same when the node or the system is renamed.
inline constexpr uint32_t node_id = 1;
std::string target_name(const System& system);
uint64_t ioc_guid(const System& system);
// `system.srp_ports` for these addresses. One that was there before keeps its place, and so its identifiers.
std::vector<std::string> place_srp_ports(const System& system, const std::vector<rdma::Address>& addresses);
std::vector<srp::PortConfig> srp_ports(const System& system, const Settings& settings);
uint64_t srp_id_ext(size_t place);

// The addresses at which a host reaches a listener: this machine's own, if it listens on all.
std::vector<SocketAddress> reachable_addresses(const SocketAddress& listener);

class FrontEnd {
public:
    FrontEnd(Reactor& reactor, BufferSource& parameter_buffers, scsi::StateStore& states,
             const System& system);
    ~FrontEnd();

    scsi::Server& scsi() { return scsi_; }
    void set_host(const Host& host);

    // `pages` is the cache's memory. Throws Error, after which the caller must still `stop`.
    void listen(const Settings& settings, const System& system, std::span<std::byte> pages);
    std::vector<srp::PortStatus> srp_status() const;
    // Logs every host out.
    void stop(Pending& pending);

private:
    Reactor& reactor_;
    scsi::Server scsi_;
    std::unique_ptr<rdma::Context> rdma_;
    std::unique_ptr<iscsi::Server> iscsi_;
    std::unique_ptr<srp::Server> srp_;
};

}  // namespace svc::mgmt
