// Commits, the command lock, questions and the arbiter.
#include <catch2/catch.hpp>

#include "tests/unit/cluster/rig.h"

namespace svc::cluster {
namespace {

using Catch::Contains;
using Things = TestNode::Things;

struct TwoNodes {
    TwoNodes() {
        one.start();
        two.start();
    }

    TestEtcd etcd;
    TestNode one{etcd, "one"};
    TestNode two{etcd, "two"};
};

TEST_CASE_METHOD(TwoNodes, "a commit of any size reaches a running node and one that was away") {
    TestNode away(etcd, "away", 1);
    away.start().put(99'999, "to be erased while it is away");
    away.stop();

    Changes many{{"thing", 99'999}};
    for (uint64_t key = 0; key < 10'000; ++key) many.push_back({"thing", key, std::string(200, 'x')});
    one.commit(many);
    one.put(1, std::string(2 * mgmt::mib, 'y'));
    const uint64_t sequence = one.put(2, "not UTF-8: \xff");
    eventually([&] {
        two.take_update();
        return two->sequence() == sequence;
    });
    CHECK(one.things().size() == 10'000);
    CHECK((two.things() == one.things()));

    for (mgmt::StoreChange& change : many) change.record.reset();
    two.commit(many);
    for (int i = 0; i < 3; ++i) two.put(5, std::string(300'000, 'z'));
    two.put(5, "last");
    CHECK(away.start().things() == Things{{5, "last"}});
}

TEST_CASE_METHOD(TwoNodes, "the log stays short") {
    for (int i = 0; i < 25; ++i) one.put(1, std::string(40'000, 'x'));
    CHECK(etcd.bytes_under("/svcnode/") < 400'000);
}

TEST_CASE("etcd's history is compacted, unless it has other users") {
    TestEtcd etcd;
    etcd.run({.then = {Operation::put("/registry/pods", "")}});
    for (int i = 0; i < 1000; ++i) etcd.run({.then = {Operation::put("/svcnode/other/key", "")}});
    TestNode node(etcd, "node");
    // The chores that release the first lock end before those that release the second begin.
    const auto let_it_work = [&node] {
        node.start();
        for (int i = 0; i < 3; ++i) node.put(1, "");
    };
    let_it_work();
    CHECK(etcd.has_all_history());
    etcd.run({.then = {Operation::erase("/registry/pods")}});
    let_it_work();
    CHECK(!etcd.has_all_history());
}

TEST_CASE_METHOD(TwoNodes, "commands on two nodes take turns, and each sees the last one's change") {
    one.put(0, "0");
    const auto count_up = [](TestNode& node) {
        for (int i = 0; i < 25; ++i) {
            const CommandLock lock = node->lock(long_enough);
            node->take_update();
            node->commit(lock, {{"thing", 0, std::to_string(std::stoi(node.store->load("thing")[0]) + 1)}});
        }
    };
    auto other = std::async(std::launch::async, count_up, std::ref(two));
    count_up(one);
    other.get();
    one->catch_up();
    CHECK(one.store->load("thing")[0] == "50");
}

TEST_CASE_METHOD(TwoNodes, "a commit applies only to the state that its command saw") {
    one.put(1, "unseen");
    const CommandLock lock = two->lock(long_enough);
    CHECK_THROWS_AS(two->commit(lock, {{"thing", 1, "blind"}}), Conflict);
    CHECK_THROWS_WITH(one->lock(Patience(20)), Contains("a command on two"));
}

TEST_CASE_METHOD(TwoNodes, "a commit whose answer is lost is made once, and reported") {
    Relay relay(etcd.port);
    one.settings.etcd.endpoints = {relay.url()};
    const uint64_t before = one.start()->sequence();
    relay.loses_an_answer = true;
    CHECK(one.put(1, "once") == before + 1);
    CHECK(!relay.loses_an_answer);
    two->catch_up();
    CHECK(two.things() == Things{{1, "once"}});
    CHECK(two->sequence() == before + 1);
    one.stop();
}

TEST_CASE_METHOD(TwoNodes, "a node that falls silent loses its presence and the lock, and comes back") {
    Relay relay(etcd.port);
    one.settings.etcd.endpoints = {relay.url()};
    one.start();
    {
        const CommandLock lock = one->lock(long_enough);
        relay.silent = true;
        { const CommandLock taken = two->lock(long_enough); }
        CHECK(!two->nodes()[0].present);
        CHECK(!two.read()->partner_present);
        relay.silent = false;
        CHECK_THROWS_AS(one->commit(lock, {{"thing", 1, "too late"}}), Conflict);
    }
    one.put(2, "back");
    two->catch_up();
    CHECK(two.things() == Things{{2, "back"}});
    CHECK(two.read()->partner_present);
    one.stop();
}

TEST_CASE("a silent or dead endpoint is passed over, and not tried again while another answers") {
    const TestEtcd etcd;
    Relay relay(etcd.port);
    const std::string dead = Relay(etcd.port).url();
    Endpoints endpoints({{dead, relay.url(), etcd.endpoints.settings.endpoints[0]}});
    Etcd client(endpoints);
    const Txn txn{.then = {Operation::get("/")}};
    CHECK(!client.run(txn).repeated);
    relay.silent = true;
    CHECK(client.run(txn, after(long_enough)).repeated);
    CHECK(!Etcd(endpoints).run(txn).repeated);
}

TEST_CASE_METHOD(TwoNodes, "nodes see each other's status, and wait for those that are present") {
    two->publish("joining", "catching up");
    eventually([&] { return one->nodes().size() == 2 && one->nodes()[1].detail == "catching up"; });
    const uint64_t sequence = one.put(1, "x");
    CHECK(one->wait_until_applied(sequence, Patience(50)) == std::vector<uint32_t>{2});
    two->note_applied(sequence);
    CHECK(one->wait_until_applied(sequence, long_enough).empty());

    two.stop();
    one->catch_up();
    CHECK(!one->nodes()[1].present);
    CHECK(one->wait_until_applied(one.put(1, "y"), long_enough).empty());
}

TEST_CASE_METHOD(TwoNodes, "a node answers questions, and leaves nothing of them in etcd") {
    std::promise<void> go_on;
    two.on_question = [&](const std::string& question) {
        if (question == "fail") throw Error("no such vdisk");
        if (question == "dawdle") go_on.get_future().wait();
        return question + question;
    };
    two.start();
    one->catch_up();
    CHECK_THROWS_WITH(one->ask(2, "dawdle", Patience(200)), Contains("not answer"));
    CHECK(one->ask(2, "\xff", long_enough) == "\xff\xff");
    go_on.set_value();
    CHECK(one->ask(2, std::string(mgmt::mib / 2, 'x'), long_enough).size() == mgmt::mib);
    CHECK_THROWS_WITH(one->ask(2, std::string(mgmt::mib, 'x'), long_enough), Contains("over the limit"));
    CHECK_THROWS_WITH(one->ask(2, "fail", long_enough), "no such vdisk");
    CHECK_THROWS_WITH(one->ask(3, "", long_enough), Contains("offline"));
    eventually([&] { return etcd.bytes_under("/svcnode/lab/mail/") == 0; });

    two.on_question = [](const std::string&) { return "restarted"; };
    two.start();
    CHECK(one->ask(2, "", long_enough) == "restarted");
}

TEST_CASE_METHOD(TwoNodes, "the arbiter swaps a record and its states together") {
    const group::View first = one.read().value();
    CHECK(first.record == group::Record{});
    const group::Record record{3,     {{1, UINT64_MAX, group::Condition::damaged}}, false, true, true, true,
                               second};
    const std::vector<std::byte> state(60'000, std::byte{0xfe});
    CHECK(one.propose(first.revision, record, {{1, state}, {2, state}}));
    CHECK(!two.propose(first.revision, {}, {{3, state}}));
    CHECK(two.read()->record == record);

    group::States expected{{2, state}};
    CHECK(two.propose(two.read()->revision, record, {{1, {}}}));
    for (uint64_t tenure = 10; tenure < 200; tenure += group::Arbiter::max_changed_states) {
        group::States changes;
        while (changes.size() < group::Arbiter::max_changed_states)
            changes[tenure + changes.size()] = {std::byte(tenure)};
        REQUIRE(two.propose(two.read()->revision, record, changes));
        expected.merge(changes);
    }
    CHECK((one.read_states() == expected));
    CHECK(one->read_states(1).empty());

    const uint64_t revision = one->read_record(0).revision;
    CHECK(one->swap_record(0, revision, {}));
    CHECK(!one->swap_record(0, revision, record));
    etcd.stop();
    CHECK(!one.read());
    CHECK(!one.read_states());
}

TEST_CASE_METHOD(TwoNodes, "how long etcd's part takes", "[.figures]") {
    const auto time = [](const char* what, int rounds, const std::function<void()>& work) {
        const Deadline start = after({});
        for (int i = 0; i < rounds; ++i) work();
        fmt::print("{}: {:.2f} ms\n", what,
                   std::chrono::duration<double, std::milli>(after({}) - start).count() / rounds);
    };
    two.on_question = [](const std::string& question) { return question; };
    two.start();
    time("arbiter: read", 200, [&] { one.read(); });
    time("arbiter: read and propose", 200, [&] { one.propose(one.read()->revision, {}); });
    time("lock and commit", 200, [&] { one.put(1, "x"); });
    time("lock, commit and reach the other node", 200, [&] {
        const uint64_t sequence = one.put(1, "x");
        while (two.take_update(), two->sequence() < sequence)
            std::this_thread::sleep_for(std::chrono::microseconds(200));
    });
    time("question", 200, [&] { one->ask(2, "x", long_enough); });
    Changes many;
    for (uint64_t key = 0; key < 10'000; ++key) many.push_back({"thing", key, std::string(500, 'x')});
    time("commit of 10,000 records of 500 bytes", 1, [&] { one.commit(many); });
    for (uint64_t tenure = 0; tenure < 10'000;) {
        group::States changes;
        while (changes.size() < group::Arbiter::max_changed_states) changes[tenure++].resize(20 * mgmt::kib);
        one.propose(one.read().value().revision, {}, changes);
    }
    time("read 10,000 states of 20 KiB", 1, [&] { CHECK(one.read_states().value().size() == 10'000); });
}

}  // namespace
}  // namespace svc::cluster
