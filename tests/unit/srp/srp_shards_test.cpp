#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "drivers/rdma/context.h"
#include "drivers/srp/credits.h"
#include "drivers/srp/server.h"
#include "tests/support/fake_mesh.h"
#include "tests/support/srp_host.h"

namespace svc::test {
namespace {

using State = FakePeer::State;
constexpr SrpLogin further_channel{.flags = 0x81};
constexpr SrpLogin other_port{.native = true};

struct Station {
    // Only the first one's pages are registered, so only its target moves data.
    explicit Station(std::unique_ptr<FakeFabric> unclaimed = std::make_unique<FakeFabric>())
        : fabric(*unclaimed), context(shard, std::move(unclaimed), target.pages()) {}

    TestShard shard;
    FakeFabric& fabric;
    ScriptedTarget target{shard, fabric};
    rdma::Context context;
};

struct TwoShards {
    TwoShards() {
        zero.context.spread(mesh, {&zero.context, &one.context});
        server.spread(mesh, {&server, &second_server});
        server.listen({rdma::Address::parse("192.0.2.1", srp_ip_port), srp_ip_port, srp_ioc_guid, 1});
        server.listen(
            {rdma::Address::parse("ib:[fe80::1]", srp_native_port), srp_native_port, srp_ioc_guid, 2});
    }

    SrpHost& add_host() { return hosts.emplace_back(zero.fabric, zero.shard.dice, hosts.size() + 1); }

    void settle() {
        do mesh.settle();
        while (zero.context.poll() || one.context.poll() || zero.fabric.run() || one.fabric.run());
    }

    std::vector<uint32_t> channels_by_shard() {
        settle();
        return {server.ports().at(0).channels, second_server.ports().at(0).channels};
    }

    srp::PortStatus total() {
        settle();
        std::vector<srp::PortStatus> ports = server.ports();
        srp::add_to(ports, second_server.ports());
        return ports.front();
    }

    void stop() {
        server.stop([this] { stopped = true; });
        settle();
    }

    bool left_nothing() {
        settle();
        mesh.advance(10 * second);  // Closed queue pairs linger.
        return server.at_rest() && second_server.at_rest() && zero.context.at_rest() && one.context.at_rest();
    }

    Station zero;
    Station one;
    FakeMesh mesh{{&zero.shard, &one.shard}};
    srp::Server server{zero.context, zero.target};
    srp::Server second_server{one.context, one.target, server};
    std::list<SrpHost> hosts;
    bool stopped = false;
};

TEST_CASE_METHOD(TwoShards, "An initiator port's channels meet on one shard, and ports are spread",
                 "[shards]") {
    SrpHost& first = add_host();
    first.log_in();
    first.log_in(further_channel);  // While the first is still on its way.
    CHECK(channels_by_shard() == std::vector{0U, 2U});
    add_host().log_in();
    first.log_in(further_channel);
    first.log_in(other_port);
    CHECK(channels_by_shard() == std::vector{1U, 3U});
    CHECK(one.target.nexus_count() == 2);
    add_host().log_in();
    CHECK(channels_by_shard() == std::vector{2U, 3U});

    for (SrpHost& host : hosts) host.submit(host.channels.front(), {.bytes = 0});
    const srp::PortStatus port = total();
    for (const SrpHost& host : hosts) CHECK(host.responses.size() == 1);
    CHECK(port.nexuses == 3);
    CHECK(port.channels == 5);
    CHECK(port.credits == 5 * srp::max_channel_credits);
    CHECK(port.counters.logins == 5);
    CHECK(port.counters.commands == 3);
    CHECK(one.fabric.registrations_of(zero.target.pages()) == 1);
    CHECK(one.fabric.registrations_of(one.target.pages()) == 0);
    stop();
    CHECK(left_nothing());
}

TEST_CASE_METHOD(TwoShards, "A login follows its predecessor for as long as that has commands", "[shards]") {
    SrpHost& host = add_host();
    SrpHost::Channel& old = host.log_in();
    settle();
    one.target.held_tasks_linger = true;
    host.submit(old, {.bytes = 0, .holds = true});
    settle();
    old.disconnect();
    CHECK(channels_by_shard() == std::vector{0U, 0U});

    const SrpHost::Channel& successor = host.log_in();
    settle();
    CHECK(successor.state == State::waiting);
    one.target.release_held();
    CHECK(channels_by_shard() == std::vector{0U, 1U});
    stop();
    CHECK(left_nothing());
}

TEST_CASE_METHOD(TwoShards, "Strangers and hosts that have left keep no place on a shard", "[shards]") {
    zero.target.strangers.insert(fmt::format("{:032x}", 1));
    settle();
    const uint64_t jobs = mesh.courier(0, 1).sent;
    CHECK(add_host().log_in().state == State::rejected);
    CHECK(mesh.courier(0, 1).sent == jobs);

    SrpHost::Channel& channel = add_host().log_in();
    CHECK(channels_by_shard() == std::vector{0U, 1U});
    channel.disconnect();
    CHECK(left_nothing());
}

TEST_CASE_METHOD(TwoShards, "A login that cannot reach its shard is refused, and may come again",
                 "[shards]") {
    bool& fault = GENERATE(true, false) ? one.fabric.has_no_queues : one.fabric.takes_no_links;
    fault = true;
    SrpHost& host = add_host();
    const SrpHost::Channel& channel = host.log_in();
    CHECK(total().counters.rejected_logins == 1);
    CHECK(channel.state == State::rejected);
    CHECK(left_nothing());

    fault = false;
    host.log_in();
    CHECK(channels_by_shard() == std::vector{0U, 1U});
    stop();
}

TEST_CASE_METHOD(TwoShards, "All shards share the node's credits and channels", "[shards]") {
    for (uint32_t i = 0; i <= srp::max_channels; ++i) add_host().log_in();
    const srp::PortStatus port = total();
    CHECK(port.channels == srp::max_channels);
    CHECK(port.credits <= srp::total_credits);
    CHECK(port.counters.rejected_logins == 1);
    stop();
    CHECK(left_nothing());
}

TEST_CASE_METHOD(TwoShards, "A stop waits for every shard, and ends a login that is on its way", "[shards]") {
    mesh.courier(0, 1).held = true;
    const SrpHost::Channel& travelling = add_host().log_in();
    const SrpHost::Channel& local = add_host().log_in();
    stop();
    CHECK(local.state == State::disconnected);
    CHECK(add_host().log_in().state == State::rejected);
    CHECK_FALSE(stopped);

    mesh.courier(0, 1).held = false;
    CHECK(left_nothing());
    CHECK(stopped);
    CHECK(travelling.state == State::disconnected);
}

}  // namespace
}  // namespace svc::test
