#include "drivers/srp/server.h"

#include <fmt/core.h>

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

Server::Server(rdma::Context& context, scsi::Target& target, std::optional<uint32_t> max_requests)
    : resources_(std::make_unique<Resources>(context, target,
                                             max_requests.value_or(total_credits * requests_per_credit))) {}

Server::~Server() = default;

void Server::listen(const PortConfig& config) {
    ports_.push_back(std::make_unique<Port>(*resources_, config));
}

std::vector<PortStatus> Server::ports() const {
    std::vector<PortStatus> statuses;
    statuses.reserve(ports_.size());
    for (const auto& port : ports_) statuses.push_back(port->status());
    return statuses;
}

void Server::stop(Callback stopped) {
    for (const auto& port : ports_) port->stop();
    if (resources_->nexus_count == 0)
        resources_->shard.run_queue().sched_async(stopping_, stopped);
    else
        resources_->last_nexus_gone.sched_wait(stopping_, stopped);
}

bool Server::at_rest() const {
    return resources_->nexus_count == 0 && resources_->budget.full() && resources_->requests.in_use() == 0 &&
           resources_->spills.in_use() == 0;
}

}  // namespace svc::srp
