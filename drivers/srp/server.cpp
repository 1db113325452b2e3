#include "drivers/srp/server.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "drivers/srp/port.h"
#include "drivers/srp/resources.h"

namespace svc::srp {

std::string add_target_line(const PortConfig& port) {
    const rdma::Address& address = port.address;
    const std::string destination = address.native
                                        ? fmt::format("dgid={},pkey={:04x},service_id={:016x}", address.gid(),
                                                      address.partition, address.service_id())
                                        : "dest=" + address.socket.text();
    return fmt::format("id_ext={:016x},ioc_guid={:016x},{}", port.id_ext, port.ioc_guid, destination);
}

void add_to(std::vector<PortStatus>& total, const std::vector<PortStatus>& part) {
    constexpr std::array counters{
        &Counters::logins,           &Counters::rejected_logins, &Counters::protocol_errors,
        &Counters::commands,         &Counters::aborted,         &Counters::task_management,
        &Counters::direct,           &Counters::indirect_inline, &Counters::indirect_partial,
        &Counters::indirect_fetched, &Counters::immediate};
    static_assert(counters.size() * sizeof(uint64_t) == sizeof(Counters));
    for (size_t port = 0; port < part.size(); ++port) {
        PortStatus& sum = total.at(port);
        sum.nexuses += part[port].nexuses;
        sum.channels += part[port].channels;
        sum.credits += part[port].credits;
        for (const auto counter : counters) sum.counters.*counter += part[port].counters.*counter;
    }
}

Server::Server(rdma::Context& context, scsi::Target& target, std::optional<uint32_t> max_requests)
    : roll_(std::make_shared<Roll>()),
      resources_(std::make_unique<Resources>(context, target, *roll_,
                                             max_requests.value_or(total_credits * requests_per_credit))) {}

// Any shard may come to hold all the node's credits. Requests that are never used cost no memory.
Server::Server(rdma::Context& context, scsi::Target& target, const Server& first)
    : roll_(first.roll_),
      resources_(
          std::make_unique<Resources>(context, target, *roll_, first.resources_->requests.capacity())) {}

Server::~Server() = default;

void Server::spread(Mesh& mesh, std::vector<Server*> servers) {
    ASSERT(servers.size() == mesh.shards() && ports_.empty());
    crew_.use(mesh);
    servers_ = std::move(servers);
    for (uint32_t shard = 0; shard < servers_.size(); ++shard)
        servers_[shard]->resources_->shard_number = shard;
}

void Server::listen(const PortConfig& config) {
    listeners_.push_back(resources_->context.listen(
        config.address,
        [this, port = ports_.size()](auto connection) { deal(port, std::move(connection)); }));
    for (uint32_t shard = 0; shard < crew_.size(); ++shard)
        crew_.run(shard, [&server = *servers_[shard], config] {
            server.ports_.push_back(std::make_unique<Port>(*server.resources_, config));
        });
}

void Server::deal(size_t port, std::unique_ptr<rdma::Connection> connection) {
    const std::optional<Login> login = ports_[port]->screen(connection);
    if (!login) return;
    const uint32_t shard = roll_->hold_shard(login->initiator, crew_.size());
    resources_->context.hand_over(std::move(connection), shard,
                                  [&server = *servers_[shard], port, login = *login](auto arrived) {
                                      server.ports_[port]->admit(std::move(arrived), login);
                                  });
}

std::vector<PortStatus> Server::ports() const {
    std::vector<PortStatus> statuses;
    statuses.reserve(ports_.size());
    for (const auto& port : ports_) statuses.push_back(port->status());
    return statuses;
}

void Server::stop(Callback stopped) {
    listeners_.clear();
    crew_.run_everywhere([this](uint32_t shard, Callback ended) { servers_[shard]->log_out(ended); },
                         stopped);
}

void Server::log_out(Callback ended) {
    for (const auto& port : ports_) port->stop();
    if (resources_->nexus_count == 0)
        resources_->shard.run_queue().sched_async(stopping_, ended);
    else
        resources_->last_nexus_gone.sched_wait(stopping_, ended);
}

bool Server::at_rest() const {
    return resources_->nexus_count == 0 && roll_->empty() && resources_->requests.in_use() == 0 &&
           resources_->spills.in_use() == 0;
}

}  // namespace svc::srp
