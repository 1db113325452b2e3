// The SRP target: its ports, and the hosts logged in to them. Each shard has a server, which is made and used
// there. The first one listens, and deals logins out so that all those of an initiator port meet on one
// shard.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/crew.h"
#include "core/sched.h"
#include "drivers/rdma/address.h"
#include "drivers/scsi/transport.h"

namespace svc::rdma {
class Connection;
class Context;
class Listener;
}  // namespace svc::rdma

namespace svc::srp {

struct PortConfig {
    rdma::Address address;
    uint64_t id_ext = 0;  // Each port has its own.
    uint64_t ioc_guid = 0;
    uint16_t relative_id = 0;
};

// What a Linux host writes to `add_target` to log in. Give a wildcard port one of its real addresses first.
std::string add_target_line(const PortConfig& port);

// Since the node started.
struct Counters {
    uint64_t logins = 0;
    uint64_t rejected_logins = 0;
    uint64_t protocol_errors = 0;
    uint64_t commands = 0;
    uint64_t aborted = 0;  // Commands that ended with no status.
    uint64_t task_management = 0;
    // Commands with data, by how the host described it.
    uint64_t direct = 0;
    uint64_t indirect_inline = 0;
    uint64_t indirect_partial = 0;
    uint64_t indirect_fetched = 0;
    uint64_t immediate = 0;
};

struct PortStatus {
    PortConfig config;
    uint32_t nexuses = 0;
    uint32_t channels = 0;
    uint32_t credits = 0;  // Promised to those channels.
    Counters counters;
};

// Adds one shard's ports to those of shard 0.
void add_to(std::vector<PortStatus>& total, const std::vector<PortStatus>& part);

class Port;
class Roll;
struct Resources;

class Server {
public:
    // Only a test that never sends more may give `max_requests`; by default there is room for every credit.
    Server(rdma::Context& context, scsi::Target& target, std::optional<uint32_t> max_requests = {});
    // For each further shard, where only `ports` and `at_rest` are called.
    Server(rdma::Context& context, scsi::Target& target, const Server& first);
    // Only after `stopped`, or before any host has logged in.
    ~Server();

    // One server for each shard of the mesh, from this one on, before `listen`. Spread the context too.
    void spread(Mesh& mesh, std::vector<Server*> servers);
    // Throws Error, whose text says what to do.
    void listen(const PortConfig& config);
    // This shard's part.
    std::vector<PortStatus> ports() const;
    // Stops listening and logs every shard's hosts out. `stopped` runs later, once each nexus is closed.
    void stop(Callback stopped);
    // True if no request is under way and every credit is back.
    bool at_rest() const;

private:
    void deal(size_t port, std::unique_ptr<rdma::Connection> connection);
    void log_out(Callback ended);

    std::shared_ptr<Roll> roll_;
    std::unique_ptr<Resources> resources_;
    std::vector<std::unique_ptr<Port>> ports_;
    WaitEntry stopping_;

    Crew crew_;
    std::vector<Server*> servers_{this};
    std::vector<std::unique_ptr<rdma::Listener>> listeners_;
};

}  // namespace svc::srp
