// Founding, joining, coming back, and an etcd that has lost its data.
#include <catch2/catch.hpp>
#include <list>

#include "tests/unit/cluster/rig.h"

namespace svc::cluster {
namespace {

using Catch::Contains;
using Things = TestNode::Things;

struct Rig {
    TestEtcd etcd;
    TestNode one{etcd, "one"};
    TestNode two{etcd, "two"};
};

bool opens_alone(const TestNode& node) {
    try {
        mgmt::open_sqlite_store(node.settings.state_dir + "/config.db");
        return true;
    } catch (const Error&) {
        return false;
    }
}

TEST_CASE_METHOD(Rig, "a single node founds a cluster with its records and its cache") {
    Changes changes{{"event", 1, "stays here"}};
    for (uint64_t key = 1; key <= 3000; ++key) changes.push_back({"thing", key, std::string(1000, 'x')});
    one.store_alone(changes);
    one.options.seed = [] { return Seed{42, {{"thing", 1, "rewritten"}, {"thing", 2}}}; };
    one.settings.io_group = 1;
    CHECK_THROWS_WITH(one.start(), Contains("io_group = 0"));
    one.settings.io_group = 0;
    one.start();
    two.start();

    CHECK(one->node_id() == 1);
    CHECK(two->node_id() == 2);
    CHECK(two->system_id() == 42);
    CHECK(two->secret() == one->secret());
    CHECK(two.things().size() == 2999);
    CHECK(one.things().at(1) == "rewritten");
    CHECK((two.things() == one.things()));
    CHECK(one.store->load("event").size() == 1);
    CHECK(two.store->load("event").empty());
    const group::Record record = two.read()->record;
    CHECK(record.caches == std::vector<group::ListedCache>{{1, 77}});
    CHECK(!record.drained);
    CHECK(!opens_alone(one));
}

TEST_CASE("racing founders make one cluster") {
    const TestEtcd etcd;
    std::list<TestNode> nodes;
    std::vector<std::future<void>> starts;
    for (uint32_t i = 0; i < 8; ++i) {
        TestNode& node = nodes.emplace_back(etcd, fmt::format("n{}", i), i / 2);
        node.options.seed = [i] { return Seed{i + 1, {{"thing", i, std::string(50'000, 'x')}}}; };
        starts.push_back(std::async(std::launch::async, [&node] { node.start(); }));
    }
    for (auto& start : starts) start.get();
    std::set<uint32_t> ids;
    for (TestNode& node : nodes) {
        ids.insert(node->node_id());
        CHECK(group::group_of(node->node_id()) == node.settings.io_group);
        CHECK(node->secret() == nodes.front()->secret());
        CHECK((node.things() == Things{{node->system_id() - 1, std::string(50'000, 'x')}}));
    }
    CHECK(ids.size() == 8);
}

TEST_CASE_METHOD(Rig, "a node that cannot join is told why") {
    one.start();
    TestNode single(etcd, "single");
    single.store_alone({{"thing", 1, "precious"}});
    CHECK_THROWS_WITH(single.start(), Contains("etcdctl del --prefix"));
    CHECK(single.store->load("thing").size() == 1);
    CHECK(opens_alone(single));

    two.start().stop();
    CHECK_THROWS_WITH(TestNode(etcd, "one", 1).start(), Contains("in use by node 1"));
    CHECK_THROWS_WITH(TestNode(etcd, "two").start(), Contains("rmnode two"));
    CHECK_THROWS_WITH(TestNode(etcd, "three").start(), Contains("is full, with one and two"));
    two.settings.io_group = 1;
    CHECK_THROWS_WITH(two.start(), Contains("io_group = 0"));
    two.settings.io_group = 0;
    two.settings.system_name = "lba";
    CHECK_THROWS_WITH(two.start(), Contains("belongs to cluster lab"));
    two.settings.system_name = "lab";
    two.settings.name = "one";
    CHECK_THROWS_WITH(two.start(), Contains("in use by node 1"));

    two.settings.name = "deux";
    two.settings.fabric_advertise = SocketAddress::parse("127.0.0.2:9");
    two.start();
    one->catch_up();
    CHECK(one->nodes()[1].name == "deux");
    CHECK(one->nodes()[1].fabric.text() == "127.0.0.2:9");

    etcd.run({.then = {Operation::put("/svcnode/lab/live/identity", R"({"layout": 99})")}});
    CHECK_THROWS_WITH(two.start(), Contains("newer svcnode"));
}

TEST_CASE_METHOD(Rig, "a removed node is shut out, and its place is free") {
    one.start();
    const uint64_t revision = two.start().read()->revision;
    one->remove_node(one->lock(long_enough), 2);
    CHECK(!two.propose(revision, {}));
    eventually([&] { return !two.expulsion().empty(); });
    CHECK_THROWS_WITH(two.start(), Contains("has been removed"));
    CHECK(TestNode(etcd, "two").start()->node_id() == 2);

    TestNode again(etcd, "two");
    again.create_file("replace-node");
    CHECK(again.start()->node_id() == 2);
}

TEST_CASE_METHOD(Rig, "a node takes its presence over from a dead process at once, but not from a copy") {
    Relay relay(etcd.port);
    one.settings.etcd.endpoints = {relay.url()};
    one.start();
    // The same directory, as after a kill: the first process never gets to say goodbye.
    two.settings = one.settings;
    two.settings.etcd = etcd.endpoints.settings;
    const uint64_t revision = one.read()->revision;
    {
        const CommandLock lock = one->lock(long_enough);
        two.start().put(1, "not held up by the lock");
    }
    CHECK(!one.propose(revision, {}));
    eventually([&] { return !one.expulsion().empty(); });
    one.stop();
    two.stop();

    one.settings.state_dir += "-copy";
    std::filesystem::copy(two.settings.state_dir, one.settings.state_dir);
    two.start();
    CHECK_THROWS_WITH(one.start(), Contains("from a copy"));
    CHECK(two.read());
}

TEST_CASE_METHOD(Rig, "a member starts while etcd is down, and a blank node does not") {
    two.start().stop();
    one.start().put(1, "kept");
    one.stop();
    two.start().put(2, "missed");
    etcd.stop();
    CHECK(one.start().things() == Things{{1, "kept"}});
    CHECK(one->nodes().size() == 2);
    CHECK_THAT(one->fault(), Contains("does not answer"));
    CHECK_THROWS_AS(one.put(3, "refused"), Unreachable);
    CHECK(!one.read());
    TestNode blank(etcd, "blank", 1);
    blank.options.join_patience = {};
    CHECK_THROWS_AS(blank.start(), Unreachable);
    CHECK(opens_alone(blank));

    etcd.start();
    eventually([&] { return one->fault().empty() && one.read(); });
    CHECK(one.things().size() == 2);
}

TEST_CASE_METHOD(Rig, "a wiped etcd is refused, and restored from the nodes that the admin picks") {
    TestNode three(etcd, "three", 1);
    one.start().put(1, "early");
    two.start();
    three.start().put(2, "late");
    two.stop();
    one.put(3, "latest");
    etcd.wipe();
    CHECK_THROWS_WITH(one.put(4, "refused"), Contains("restore-etcd"));
    CHECK(!one.read());
    CHECK_THROWS_WITH(one.start(), Contains("holds nothing"));
    three.stop();

    TestNode(etcd, "blank").start();
    one.create_file("restore-etcd");
    CHECK_THROWS_WITH(one.start(), Contains("another one"));
    std::filesystem::remove(one.settings.state_dir + "/restore-etcd");
    etcd.run({.then = {Operation::erase("/svcnode/lab/", end_of("/svcnode/lab/"))}});

    two.create_file("restore-etcd");
    two.start().stop();
    CHECK_THROWS_WITH(one.start(), Contains("lacked the last"));
    one.create_file("restore-etcd");
    CHECK(one.start().things().size() == 3);
    CHECK(!std::filesystem::exists(one.settings.state_dir + "/restore-etcd"));
    CHECK(two.start().things() == one.things());
    CHECK(two.read()->record.caches == std::vector<group::ListedCache>{{1, 77}});

    CHECK(!three.start().read());
    CHECK(!one->read_record(1).record.drained);
    three.create_file("restore-etcd");
    CHECK(three.start().read()->record.find(3) != nullptr);
    CHECK(three.things() == one.things());
}

TEST_CASE_METHOD(Rig, "an old backup is refused, also by the node that knows no better") {
    one.start().put(1, "backed up");
    two.start().stop();
    one.stop();
    etcd.back_up();
    one.start();
    const bool only_the_record_changes = GENERATE(false, true);
    if (only_the_record_changes)
        REQUIRE(one.propose(one.read()->revision, {.epoch = 2}));
    else
        one.put(2, "since");
    one->catch_up();
    const Things things = one.things();
    one.stop();

    etcd.restore();
    CHECK_THROWS_WITH(one.start(), Contains("earlier state"));
    CHECK_THROWS_WITH(two.start(), Contains("earlier state"));
    one.create_file("restore-etcd");
    CHECK(one.start().things() == things);
    CHECK(two.start().things() == things);
}

}  // namespace
}  // namespace svc::cluster
