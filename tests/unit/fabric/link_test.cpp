// What holds for every provider. tests/guest runs these over verbs.
#include <dlfcn.h>
#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <set>

#include "drivers/fabric/channel.h"
#include "drivers/fabric/events.h"
#include "tests/unit/fabric/rig.h"

namespace svc::fabric::test {
namespace {

using Catch::Contains;

bool same(const std::vector<Node::Message>& left, const std::vector<Node::Message>& right) {
    return std::ranges::equal(left, right, [](const auto& one, const auto& other) {
        return one.topic == other.topic && one.bytes.size() == other.bytes.size() &&
               (one.bytes.empty() ||
                std::memcmp(one.bytes.data(), other.bytes.data(), one.bytes.size()) == 0);
    });
}

size_t fill_room(Node& node) {
    size_t count = 0;
    while (node.send(Topic::mirror, pattern(Link::max_data_bytes, count), 0)) ++count;
    return count;
}

TEST_CASE_METHOD(Pair, "messages of every size arrive whole and in order, both ways at once", "[any]") {
    std::array<std::vector<Node::Message>, 2> sent;
    for (uint64_t i = 0; i < 300; ++i) {
        const std::array<size_t, 4> headers{0, 1, shard.dice.below(200), Link::max_header_bytes};
        const std::array<size_t, 4> data{0, 4096, shard.dice.below(20'000), Link::max_data_bytes};
        const size_t header = headers.at(shard.dice.below(4));
        const Node::Message message{static_cast<Topic>(1 + i % 3),
                                    pattern(header + data.at(shard.dice.below(4)), i)};
        until([&] { return (i % 2 ? two : one).send(message.topic, message.bytes, header); });
        sent.at(i % 2).push_back(message);
        if (shard.dice.one_in(30)) turn();
    }
    until([&] { return one.received.size() + two.received.size() == 300; });
    CHECK(same(two.received, sent[0]));
    CHECK(same(one.received, sent[1]));
    CHECK(one.link.room().count() == Channel::room_bytes);
    CHECK(two.link.room().count() == Channel::room_bytes);
}

TEST_CASE_METHOD(Pair, "a burst of headers outgrows the buffers and is not lost", "[any]") {
    const Topic topic = GENERATE(Topic::mirror, Topic::leases);
    std::vector<Node::Message> sent;
    for (uint64_t i = 0; i < 20'000; ++i) {
        sent.push_back({topic, pattern(200, i)});
        one.link.send(topic, sent.back().bytes, {});
    }
    until([&] { return two.received.size() == sent.size(); });
    CHECK(same(two.received, sent));
}

TEST_CASE_METHOD(Pair, "one-way traffic of small batches never stalls", "[any]") {
    for (size_t i = 1; i <= 5 * posted_receives; ++i) {
        one.send(i % 7 < 5 ? Topic::leases : Topic::tasks, pattern(8, i), 8);
        until([&] { return two.received.size() == i; });
    }
}

TEST_CASE_METHOD(Pair, "room runs out, and a lease overtakes what waits", "[any]") {
    const size_t count = fill_room(one);
    constexpr size_t posted = 2 * size_t{bulk_window};
    CHECK(count == posted + Channel::room_bytes / Link::max_data_bytes);
    one.send(Topic::leases, pattern(8, 0), 8);
    until([&] { return two.received.size() == count + 1; });
    CHECK(two.received[posted].topic == Topic::leases);
}

TEST_CASE_METHOD(Pair, "a disconnection returns the room, and nothing reaches the next connection", "[any]") {
    Node& ending = GENERATE(true, false) ? one : two;
    ending.after_message = [&] {
        ending.link.disconnect();
        ending.connected = false;
    };
    fill_room(one);
    fill_room(two);
    until([&] { return !one.connected && !two.connected; });
    CHECK(ending.received.size() == 1);
    CHECK(one.send(Topic::mirror, pattern(4096, 0), 0));
    CHECK(one.link.room().count() == Channel::room_bytes);
    CHECK(two.link.room().count() == Channel::room_bytes);

    one.received.clear();
    two.received.clear();
    until_in_time([&] { return one.connected && two.connected; });
    settle();
    CHECK(one.received.size() + two.received.size() == 0);
}

TEST_CASE_METHOD(Rig, "a partner's end is noticed at once, and its successor takes the port", "[any]") {
    const uint32_t staying = GENERATE(1U, 2U);
    Node survivor(*this, config_of(staying));
    const LinkConfig config = config_of(3 - staying);
    std::set<size_t> descriptors;
    for (size_t life = 1; life <= 3; ++life) {
        {
            Node partner(*this, config);
            survivor.expect(partner);
            partner.expect(survivor);
            until_in_time([&] { return survivor.connected && partner.connected; });
            partner.send(Topic::group, pattern(8, 0), 8);
            until([&] { return survivor.received.size() == life; });
        }
        until([&] { return !survivor.connected; });
        settle();
        descriptors.insert(open_descriptors());
    }
    CHECK(descriptors.size() == 1);
}

TEST_CASE_METHOD(Pair, "a new connection replaces one that seems alive", "[any]") {
    Node reborn(*this, config_of(1));
    reborn.expect(two);
    until([&] { return reborn.connected && two.connections == 2; });
    reborn.send(Topic::group, pattern(8, 0), 8);
    until([&] { return two.received.size() == 1 && !one.connected; });
}

TEST_CASE_METHOD(Rig, "the partner may be named late, and may move", "[any]") {
    Node one(*this, config_of(1));
    Node two(*this, config_of(2));
    const auto wait_a_while = [&] {
        until_in_time([&, end = shard.now() + 300 * millisecond] { return shard.now() > end; });
    };
    one.link.set_partner(2, std::nullopt);
    wait_a_while();
    one.link.set_partner(2, free_address());
    wait_a_while();
    one.expect(two);
    wait_a_while();
    CHECK(one.connections + two.connections == 0);
    two.link.set_partner(1, std::nullopt);
    until_in_time([&] { return one.connected && two.connected; });
    CHECK(shard.recorded.entries.empty());

    one.link.set_partner(2, free_address());
    settle();
    CHECK(one.connected);
    two.link.set_partner(3, std::nullopt);
    CHECK(two.connected);  // Never from inside a call.
    until([&] { return !one.connected && !two.connected; });
}

TEST_CASE_METHOD(Pair, "another secret, cluster or node is refused, and both sides say why once", "[any]") {
    LinkConfig config = config_of(1);
    uint32_t expected = 2;
    std::string reason = "another cluster";
    switch (GENERATE(0, 1, 2, 3)) {
        case 0: config.cluster = "other"; break;
        case 1: config.system_id = 78; break;
        case 2:
            config.secret.back() = std::byte{1};
            reason = "another secret";
            break;
        default: expected = 4; reason = "expects node 4";
    }
    Node stranger(*this, config);
    stranger.link.set_partner(expected, two.config.listen);
    until([&] { return shard.recorded.entries.size() == 2; });
    shard.fake_clock.time += second;
    settle();
    REQUIRE(shard.recorded.entries.size() == 2);
    for (const auto& event : shard.recorded.entries) {
        CHECK(event.id == events::refused.id);
        CHECK_THAT(event.detail, Contains(reason));
    }
    CHECK(stranger.connections == 0);
    check_undisturbed();
}

TEST_CASE_METHOD(Pair, "an idle link lets the reactor sleep, and a message wakes it", "[any]") {
    for (size_t i = 1; i <= 3; ++i) {
        settle();
        one.send(Topic::group, pattern(8, i), 8);
        shard.finish_turn();
        const auto start = std::chrono::steady_clock::now();
        while (two.received.size() < i) reactor.turn(30 * second);
        CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(30));
    }
}

TEST_CASE_METHOD(Pair, "libfabric leaves no signal handler, and no descriptor for a re-execution", "[any]") {
    struct sigaction action {};
    sigaction(SIGBUS, nullptr, &action);
    Dl_info handler{};
    if (dladdr(reinterpret_cast<void*>(action.sa_handler), &handler))
        CHECK_THAT(handler.dli_fname, !Contains("infinipath") && !Contains("psm"));
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd"))
        if (const int descriptor = std::stoi(entry.path().filename()); descriptor > STDERR_FILENO)
            CHECK(fcntl(descriptor, F_GETFD) == FD_CLOEXEC);
}

TEST_CASE_METHOD(Pair, "a link that cannot listen says why", "[any]") {
    LinkConfig config = one.config;
    CHECK_THROWS_WITH(PartnerLink(reactor, config), Contains(config.listen.text()) && Contains("in use"));
    config.provider = "psm";
    CHECK_THROWS_WITH(PartnerLink(reactor, config), Contains(R"(choose "tcp" or "verbs")"));
    config.provider = "verbs";
    config.listen = SocketAddress::parse("203.0.113.9:7470");
    CHECK_THROWS_WITH(PartnerLink(reactor, config), Contains("no device with the address 203.0.113.9"));
    check_undisturbed();
}

}  // namespace
}  // namespace svc::fabric::test
