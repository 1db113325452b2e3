#include "drivers/fabric/events.h"
#include "drivers/fabric/site_alarms.h"
#include "tests/unit/fabric/site_rig.h"

namespace svc::fabric::test {
namespace {

using Catch::Contains;

TEST_CASE("a secret is stretched by scrypt, the same in every version") {
    CHECK(stretch_secret("open sesame") ==
          "baa19c357f621fae4c4c909d9a2c2db04dea609c498267f91291db9d6c46bff1");
}

TEST_CASE_METHOD(TwoSystems, "no wire opens until both systems have stored the other's id") {
    east.stores_ids = west.stores_ids = false;
    east.add_partner({tap.address});
    until_reach(east, Reach::no_partnership);
    CHECK_THAT(east.contact().detail, Contains("mkippartnership"));
    CHECK(!east.contact().partner);

    west.add_partner({east.config.listen});
    until_reach(east, Reach::identifying);
    until_reach(west, Reach::identifying);
    CHECK(west.contact().partner == east.config.self);
    // Its own address would go round the relay.
    CHECK(east.contact().partner == SiteIdentity{2, "system2", {}});

    east.partnerships[0].partner = 2;
    east.apply();
    pass(2 * second);
    CHECK(east.opened + west.opened == 0);
    west.partnerships[0].partner = 1;
    west.apply();
    until_connected();
    CHECK(east.dialled().partner() == 2);
    CHECK(east.contact().reach == Reach::connected);
}

TEST_CASE_METHOD(TwoSystems, "messages of every size arrive whole and in order, both ways on one wire") {
    introduce();
    until_connected();
    std::vector<Bytes> sent;
    for (const size_t size : {0, 1, 4096, 16379, 16380, 70'000}) sent.push_back(pattern(size, size));
    // More than the sockets hold.
    for (int i = 0; i < 12; ++i) {
        Bytes& largest = sent.emplace_back(Wire::max_message_bytes);
        shard.dice.fill(largest);
    }
    east.after_message = [&](Wire& wire) { send(wire, east.received.back(), 0); };
    send(west.dialled(), pattern(9, 0), 9, Wire::Topic::commands);
    for (const Bytes& bytes : sent) send(west.dialled(), bytes, std::min<size_t>(bytes.size(), 40));
    until([&] { return west.received.size() == sent.size(); });
    CHECK((west.received == sent));
}

TEST_CASE_METHOD(TwoSystems, "a wire goes on across a change of its keys") {
    introduce();
    until_connected();
    Wire& wire = west.dialled();
    east.after_message = [&](Wire&) {
        if (east.received.size() < 17'000) wire.send(Wire::Topic::copies, {}, {});
    };
    wire.send(Wire::Topic::copies, {}, {});
    until([&] { return east.received.size() == 17'000; });
}

TEST_CASE_METHOD(TwoSystems, "a small message leaves in the turn that it is sent in") {
    introduce();
    until_connected();
    settle();
    for (size_t count = 1; count <= 3; ++count) {
        send(west.dialled(), pattern(20'000, 0), 32);
        reactor.turn();
        reactor.turn(20 * millisecond);
        CHECK(east.received.size() == count);
    }
}

TEST_CASE_METHOD(TwoSystems, "a wrong secret is told on both sides, until it is put right") {
    introduce("guess");
    until_reach(east, Reach::wrong_secret);
    until_reach(west, Reach::wrong_secret);
    CHECK(!east.contact().partner);
    CHECK(east.opened + west.opened == 0);
    REQUIRE(shard.recorded.is_raised(events::wrong_secret));
    CHECK_THAT(shard.recorded.entries.back().detail, Contains("-chapsecret") && !Contains("guess"));

    west.partnerships[0].stretched_secret = "secret";
    west.apply();
    until_connected();
    CHECK(!shard.recorded.is_raised(events::wrong_secret));
}

TEST_CASE_METHOD(TwoSystems, "a newer protocol is refused on both sides") {
    System newer(*this, 3, {.listen = free_address(), .version = Wire::protocol_version + 1});
    east.add_partner({newer.config.listen});
    newer.add_partner({east.config.listen});
    until_reach(east, Reach::newer_protocol);
    until_reach(newer, Reach::older_protocol);
    CHECK_THAT(east.contact().detail, Contains("version 2") && Contains("upgrade this system"));
    CHECK(shard.recorded.is_raised(events::other_protocol));
}

TEST_CASE_METHOD(TwoSystems, "a system that dials itself is told so") {
    east.add_partner({east.config.listen});
    until_reach(east, Reach::ourselves);
    CHECK(!east.contact().partner);
}

TEST_CASE_METHOD(TwoSystems, "the secret alone does not make a system the partner") {
    introduce();
    east.partnerships[0].partner = 9;
    east.apply();
    west.partnerships[0].partner = 1;
    west.apply();
    until_reach(east, Reach::another_system);
    until_reach(west, Reach::no_partnership);
    CHECK(east.opened + west.opened == 0);
}

TEST_CASE_METHOD(TwoSystems, "one partner's secret does not let it in under another's id") {
    introduce();
    until_connected();
    System third(*this, 2);
    east.add_partner({free_address()}, "third");
    east.partnerships[1].partner = 3;
    east.apply();
    third.partnerships.push_back({0, "third", {east.config.listen}, 1});
    third.apply();
    until_reach(third, Reach::wrong_secret);
    check_undisturbed();
}

TEST_CASE_METHOD(TwoSystems, "every node of every partner is dialled, though they share a secret") {
    System second_node(*this, 2);
    System third(*this, 3);
    east.add_partner({west.config.listen, free_address(), second_node.config.listen});
    east.add_partner({third.config.listen});
    for (System* system : {&west, &second_node, &third}) system->add_partner({east.config.listen});
    until_in_time([&] { return east.wires.size() == 6; });
    CHECK(std::ranges::count(east.wires, 2, &Wire::partner) == 4);
    CHECK(east.contact(0).reach == Reach::connected);
    CHECK(east.contact(1).partner == third.config.self);

    east.partnerships.pop_back();
    east.apply();
    until([&] { return east.wires.size() == 4 && third.wires.empty(); });
    CHECK(east.opened == 6);
}

TEST_CASE_METHOD(TwoSystems, "a partner hears of a new name and new nodes") {
    introduce();
    until_connected();
    const SiteIdentity renamed{1, "orient", {east.config.listen, SocketAddress::parse("[2001:db8::1]:7470")}};
    east.sites->set_self(renamed);
    until([&] { return west.contact().partner == renamed; });
    check_undisturbed();
}

TEST_CASE_METHOD(TwoSystems, "a stopped partnership has no wires and no alert") {
    introduce();
    until_connected();
    west.partnerships[0].stopped = true;
    west.apply();
    CHECK(west.wires.size() == 2);
    until_reach(east, Reach::partner_stopped);
    pass(2 * SiteAlarms::grace);
    CHECK(west.contact().reach == Reach::stopped);
    CHECK(east.wires.size() + west.wires.size() == 0);
    CHECK(!shard.recorded.is_raised(events::partner_lost));
    west.partnerships[0].stopped = false;
    west.apply();
    until_connected();
}

TEST_CASE_METHOD(TwoSystems, "nothing arrives on a wire after it is closed, and another is dialled") {
    introduce();
    until_connected();
    east.after_message = [](Wire& wire) {
        wire.close();
        send(wire, pattern(5, 0), 5);
    };
    for (int i = 0; i < 3; ++i) send(west.dialled(), pattern(5, 0), 5);
    until_in_time([&] { return west.opened == 3; });
    CHECK(east.received.size() == 1);
    CHECK(west.received.empty());
}

TEST_CASE_METHOD(TwoSystems, "an idle wire lasts, a silent one ends, and dialling goes on for ever") {
    introduce();
    until_connected();
    pass(20 * second);
    check_undisturbed();

    tap.drops = true;
    pass(2 * second);
    CHECK(east.wires.size() == 2);
    pass(3 * second);
    CHECK(east.wires.size() + west.wires.size() == 2);
    CHECK(!shard.recorded.is_raised(events::partner_lost));
    pass(SiteAlarms::grace);
    REQUIRE(shard.recorded.is_raised(events::partner_lost));
    CHECK_THAT(shard.recorded.entries.back().detail, Contains("system2 at " + tap.address.text()));

    tap.drops = false;
    until_connected();
    CHECK(!shard.recorded.is_raised(events::partner_lost));

    west.sites.reset();
    pass(10 * second);
    const size_t calls = tap.calls;
    pass(10 * second);
    CHECK(tap.calls - calls == Approx(10).margin(2));
}

}  // namespace
}  // namespace svc::fabric::test
