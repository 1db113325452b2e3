// The transports that hosts talk to, on every shard.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "drivers/scsi/server.h"
#include "drivers/srp/server.h"
#include "mgmt/records.h"
#include "mgmt/settings.h"
#include "mgmt/shards.h"

namespace svc::iscsi {
class Server;
}

namespace svc::mgmt {

// These follow from a node's id, so they stay the same when it or the system is renamed.
std::string target_name(const System& system, uint32_t node);
uint64_t ioc_guid(const System& system);
uint64_t srp_id_ext(uint32_t node, uint32_t place);
srp::PortConfig srp_port(const System& system, uint32_t node, uint32_t place, const rdma::Address& address);
// `LocalFacts::srp_ports` for these addresses. One that was there before keeps its place, and so its
// identifiers.
std::vector<std::string> place_srp_ports(std::vector<std::string> places,
                                         const std::vector<rdma::Address>& addresses);

// A listener on all addresses stands there as each of this machine's own.
NodeProfile profile_of(uint32_t node, const Settings& settings, const std::vector<std::string>& srp_places);

// The one address at which clients are told to reach REST; empty if the node serves none.
std::string console_address(const Settings& settings);

// For management's threads. It waits for the shards, but for no host.
class FrontEnd {
public:
    struct Seat {
        Reactor& reactor;
        scsi::Target& target;
    };

    // One seat for each shard. With one, there is no mesh.
    FrontEnd(std::vector<Seat> seats, Mesh* mesh, const System& system, uint32_t node);
    // Once the shards have stopped.
    ~FrontEnd();

    // `pages` is the cache's memory. `add_port` runs on the first shard, before a host can log in to that
    // port. Throws Error, after which the caller must still `stop`.
    void listen(const Settings& settings, const std::vector<std::string>& srp_places,
                std::span<std::byte> pages, const std::function<void(const scsi::TargetPort&)>& add_port);
    std::vector<srp::PortStatus> srp_status() const;
    // Begins to log every host out.
    void stop(Pending& pending);

private:
    void add_transports(const Seat& seat, const Settings& settings, std::span<std::byte> pages);
    void spread();
    void open_ports(const Settings& settings, const std::vector<std::string>& srp_places,
                    const std::function<void(const scsi::TargetPort&)>& add_port);

    const std::vector<Seat> seats_;
    Mesh* const mesh_;
    const System system_;
    const uint32_t node_;
    // By shard, or empty if nothing listens for that. The first of each listens and deals connections out.
    std::vector<std::unique_ptr<rdma::Context>> rdma_;
    std::vector<std::unique_ptr<iscsi::Server>> iscsi_;
    std::vector<std::unique_ptr<srp::Server>> srp_;
};

}  // namespace svc::mgmt
