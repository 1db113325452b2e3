// The real SRP and RDMA machines between the fake fabric and the scripted target.
#pragma once

#include <string>

#include "drivers/rdma/context.h"
#include "drivers/srp/server.h"
#include "tests/support/srp_host.h"

namespace svc::test {

class SrpRig {
    std::unique_ptr<FakeFabric> unclaimed_fabric_ = std::make_unique<FakeFabric>();

public:
    explicit SrpRig(uint64_t seed = 1, std::optional<rdma::Adapter::Limits> limits = {},
                    std::optional<uint32_t> max_requests = {})
        : shard(seed), server(context, target, max_requests) {
        if (limits) fabric.adapter_limits = *limits;
        server.listen({rdma::Address::parse("192.0.2.1", srp_ip_port), srp_ip_port, srp_ioc_guid, 1});
        server.listen(
            {rdma::Address::parse("ib:[fe80::1]", srp_native_port), srp_native_port, srp_ioc_guid, 2});
    }

    SrpHost& add_host() { return hosts.emplace_back(fabric, shard.dice, hosts.size() + 1); }
    srp::PortStatus port() const { return server.ports().front(); }

    void settle() { test::settle(shard, fabric, context); }
    // Lets the target act on what it has been sent, while the adapter runs none of what it posts.
    void turn() {
        do shard.settle();
        while (context.poll());
    }
    void advance(Nanos duration) {
        const Nanos end = shard.fake_clock.time + duration;
        for (settle(); shard.fake_clock.time < end; settle())
            shard.fake_clock.time = std::min(end, shard.next_deadline().value_or(end));
    }

    // Stops the server. True if it did stop, and every pool is then full again.
    bool stops_clean() {
        bool stopped = false;
        server.stop([&stopped] { stopped = true; });
        target.release_held();
        advance(10 * second);
        return stopped && server.at_rest() && context.at_rest() && target.nexus_count() == 0 &&
               target.task_count() == 0 && fabric.free_receives() == rdma::receive_slots;
    }

    TestShard shard;
    FakeFabric& fabric = *unclaimed_fabric_;
    ScriptedTarget target{shard, fabric};
    rdma::Context context{shard, std::move(unclaimed_fabric_), target.pages()};
    srp::Server server;
    std::list<SrpHost> hosts;
};

}  // namespace svc::test
