// Real servers on three shards. Hosts come over iSER, as the fake fabric delivers in a known order.
#include <catch2/catch.hpp>
#include <set>

#include "drivers/iscsi/server.h"
#include "drivers/rdma/connection.h"
#include "tests/support/fake_mesh.h"
#include "tests/unit/iscsi/iser_rig.h"

namespace svc::iscsi::testing {
namespace {

using State = test::FakePeer::State;

struct Station {
    explicit Station(std::unique_ptr<test::FakeFabric> unclaimed = std::make_unique<test::FakeFabric>())
        : fabric(*unclaimed), context(shard, std::move(unclaimed), target.disk.bytes()) {
        target.hosts[host_name] = {};
    }

    test::TestShard shard;
    Reactor reactor{shard};
    ToyTarget target{shard};
    test::FakeFabric& fabric;
    rdma::Context context;
};

struct ThreeShards {
    ThreeShards() {
        zero.context.spread(mesh, {&zero.context, &one.context, &two.context});
        server.spread(mesh, {&server, &second_server, &third_server});
        server.listen_iser(zero.context, SocketAddress::parse("192.0.2.1:3260"));
        server.listen_iser(zero.context, SocketAddress::parse("192.0.2.2:3261"));
    }
    ~ThreeShards() {
        if (!stopped) stop();
        ASSERT(stopped);
    }

    void settle() {
        const auto has_work = [](Station* station) {
            return station->context.poll() || station->fabric.run();
        };
        do mesh.settle();
        while (std::ranges::any_of(std::array{&zero, &one, &two}, has_work));
    }

    void stop() {
        server.stop([this] { stopped = true; });
        settle();
    }

    test::FakePeer& connect() {
        zero.fabric.connect(peers.emplace_back(), 3260, bytes_of(IserGreeting{}));
        settle();
        return peers.back();
    }

    void tell(test::FakePeer& peer, Header header, const Keys& keys) {
        header.data_length.set(static_cast<uint32_t>(join(keys).size()));
        peer.inbox.clear();
        peer.send(bytes_in(string_of(bytes_of(IserHeaders{{}, header})) + join(keys)));
        settle();
    }

    Pdu ask(test::FakePeer& peer, const Header& header, const Keys& keys) {
        tell(peer, header, keys);
        const std::vector<std::byte>& reply = peer.inbox.at(0).bytes;
        return {read_struct<IserHeaders>(reply).value().pdu, string_of(reply).substr(sizeof(IserHeaders))};
    }

    Pdu log_in(uint64_t isid) {
        return ask(connect(), login_header(to_full_feature, isid), normal_login({"RDMAExtensions=Yes"}));
    }

    std::vector<size_t> sessions_by_shard() const {
        return {zero.target.nexus_count(), one.target.nexus_count(), two.target.nexus_count()};
    }
    size_t peers_that_are(State state) const {
        return std::ranges::count(peers, state, &test::FakePeer::state);
    }

    Station zero;
    Station one;
    Station two;
    test::FakeMesh mesh{{&zero.shard, &one.shard, &two.shard}};
    Server server{zero.reactor, zero.target, target_name, 1};
    Server second_server{one.reactor, one.target, server};
    Server third_server{two.reactor, two.target, server};
    std::deque<test::FakePeer> peers;
    bool stopped = false;
};

using Counts = std::vector<size_t>;

TEST_CASE_METHOD(ThreeShards, "A connection goes to the shard with the fewest, and last to shard 0",
                 "[shards]") {
    std::set<uint16_t> handles;
    for (const Counts& expected : {Counts{0, 1, 0}, {0, 1, 1}, {1, 1, 1}, {1, 2, 1}, {1, 2, 2}}) {
        const Pdu reply = log_in(handles.size());
        CHECK(handles.insert(std::bit_cast<LoginHeader>(reply.header).session_handle.get()).second);
        CHECK(sessions_by_shard() == expected);
    }
    peers[1].disconnect();
    peers[4].disconnect();
    settle();
    log_in(100);
    CHECK(sessions_by_shard() == Counts{1, 2, 1});
}

TEST_CASE_METHOD(ThreeShards, "Connections count for a shard while they are on their way", "[shards]") {
    mesh.courier(0, 1).held = true;
    for (int i = 0; i < 6; ++i) connect();
    CHECK(peers_that_are(State::waiting) == 2);
    mesh.courier(0, 1).held = false;
    settle();
    CHECK(peers_that_are(State::accepted) == 6);
}

TEST_CASE_METHOD(ThreeShards, "A connection that is refused on its way counts for no shard", "[shards]") {
    one.fabric.has_no_queues = true;
    CHECK(connect().state == State::rejected);
    one.fabric.has_no_queues = false;
    log_in(1);
    CHECK(sessions_by_shard() == Counts{0, 1, 0});
}

TEST_CASE_METHOD(ThreeShards, "Discovery on every shard lists every portal", "[shards]") {
    for (int shard = 0; shard < 3; ++shard) {
        test::FakePeer& peer = connect();
        ask(peer, login_header(), {"InitiatorName=" + host_name, "SessionType=Discovery"});
        CHECK(ask(peer, request_header(Opcode::text_request), {"SendTargets=All"}).data ==
              join({"TargetName=" + target_name, "TargetAddress=192.0.2.1:3260,2",
                    "TargetAddress=192.0.2.2:3261,2"}));
    }
}

TEST_CASE_METHOD(ThreeShards, "An initiator's limit is the node's, and any shard lets it replace a session",
                 "[shards]") {
    for (uint64_t isid = 0; isid < max_sessions_per_initiator; ++isid)
        REQUIRE(log_in(isid).login_status() == 0);
    CHECK(log_in(1000).login_status() == 0x302);
    const Counts before = sessions_by_shard();
    CHECK(log_in(0).login_status() == 0);
    // The older one is on shard 1. It stays there, since evicting it is the job of a real target.
    CHECK(sessions_by_shard() == Counts{before[0], before[1], before[2] + 1});
    peers[0].disconnect();
    settle();
    CHECK(log_in(1000).login_status() == 0x302);
    peers[1].disconnect();
    settle();
    CHECK(log_in(1000).login_status() == 0);
}

TEST_CASE_METHOD(ThreeShards,
                 "A login is answered only once the session that it replaces on another shard has ended",
                 "[shards]") {
    for (Station* station : {&zero, &one, &two}) station->target.hold_requests(true);
    CHECK(log_in(1).login_status() == 0);
    test::FakePeer& newer = connect();
    tell(newer, login_header(to_full_feature, 1), normal_login({"RDMAExtensions=Yes"}));
    CHECK(newer.inbox.empty());
    const bool gives_up = GENERATE(false, true);
    if (gives_up) newer.disconnect();
    settle();
    two.target.hold_requests(false);
    settle();
    CHECK(newer.inbox.size() == (gives_up ? 0 : 1));
    CHECK(two.target.nexus_count() == (gives_up ? 0 : 1));
}

TEST_CASE_METHOD(ThreeShards, "The limit on strangers is the node's, wherever they wait", "[shards]") {
    for (uint32_t i = 0; i < max_strangers + 10; ++i) connect();
    CHECK(peers_that_are(State::accepted) == max_strangers);
    CHECK(peers[0].state == State::disconnected);
    CHECK(log_in(1).login_status() == 0);
}

TEST_CASE_METHOD(ThreeShards, "All shards share an adapter's limit on connections", "[shards]") {
    for (uint32_t i = 0; i < rdma::max_connections; ++i) {
        const std::string name = "iqn.test:" + std::to_string(i);
        for (Station* station : {&zero, &one, &two}) station->target.hosts[name] = {};
        ask(connect(), login_header(),
            {"InitiatorName=" + name, "TargetName=" + target_name, "RDMAExtensions=Yes"});
    }
    CHECK(peers_that_are(State::accepted) == rdma::max_connections);
    CHECK(connect().state == State::rejected);
}

TEST_CASE_METHOD(ThreeShards, "A stop waits for every shard, and ends a connection that is on its way",
                 "[shards]") {
    for (uint64_t isid = 0; isid < 3; ++isid) log_in(isid);
    mesh.courier(0, 1).held = true;
    const test::FakePeer& travelling = connect();
    two.target.hold_closes(true);
    stop();
    CHECK(travelling.state == State::waiting);
    mesh.courier(0, 1).held = false;
    settle();
    CHECK(peers_that_are(State::disconnected) == 4);
    CHECK_FALSE(stopped);
    two.target.hold_closes(false);
    settle();
    CHECK(stopped);
    CHECK(sessions_by_shard() == Counts{0, 0, 0});
}

}  // namespace
}  // namespace svc::iscsi::testing
