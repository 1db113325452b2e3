// Links on one real reactor. They use tcp on loopback, unless FABRIC_PROVIDER and FABRIC_HOST name another.
#pragma once

#include <catch2/catch.hpp>
#include <functional>
#include <vector>

#include "drivers/fabric/partner_link.h"
#include "tests/support/test_shard.h"

namespace svc::fabric::test {

using Bytes = std::vector<std::byte>;
using Topic = Link::Topic;

// Its clock stands still unless a test moves it, so no deadline passes on a slow machine.
struct Rig {
    void turn() { reactor.turn(millisecond); }
    // Fails the test if it takes a minute.
    void until(const std::function<bool()>& condition);
    // The same, with the clock moving on whenever nothing happens.
    void until_in_time(const std::function<bool()>& condition);
    // Turns until the reactor has slept a few times.
    void settle();

    svc::test::TestShard shard;
    Reactor reactor{shard};
};

SocketAddress free_address();
LinkConfig config_of(uint32_t node);
Bytes pattern(size_t size, uint64_t seed);
size_t open_descriptors();

struct Node final : Link::Receiver {
    struct Message {
        Topic topic;
        Bytes bytes;
        bool operator==(const Message&) const = default;
    };

    Node(Rig& rig, const LinkConfig& settings) : config(settings), link(rig.reactor, settings) {
        link.set_receiver(*this);
    }

    void on_connected() override;
    void on_disconnected() override;
    void on_message(Topic topic, std::span<const std::byte> message) override;

    // The first `header` bytes go as the header. False if there is no room for the rest.
    bool send(Topic topic, Bytes bytes, size_t header);
    void expect(const Node& other) { link.set_partner(other.config.node, other.config.listen); }

    LinkConfig config;
    PartnerLink link;
    bool connected = false;
    int connections = 0;
    std::vector<Message> received;
    std::function<void()> after_message;
};

struct Pair : Rig {
    Pair();
    // Shows that the first connection still carries messages both ways.
    void check_undisturbed();

    Node one{*this, config_of(1)};
    Node two{*this, config_of(2)};
};

}  // namespace svc::fabric::test
