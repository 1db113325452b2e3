// What SRP's tests do not reach: addresses, and the parts of the DMA machine that only iSER uses.
#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "core/error.h"
#include "drivers/rdma/connection.h"
#include "drivers/rdma/context.h"
#include "drivers/rdma/device.h"
#include "drivers/rdma/native_address.h"
#include "tests/support/scripted_target.h"

namespace svc::rdma {
namespace {

using Catch::Contains;
using test::FakePeer;

TEST_CASE("An address reads as people type it, and prints as it reads", "[address]") {
    CHECK(Address::parse("192.0.2.1", 5555).text() == "192.0.2.1:5555");
    CHECK_FALSE(Address::parse("[2001:db8::1]:5555").native);
    const Address native = Address::parse("IB:[FE80:0000:0000:0000:0002:C903:00A0:5DE1]:5555, PKey=0x8001");
    CHECK(native.text() == "ib:[fe80::2:c903:a0:5de1]:5555,pkey=8001");
    CHECK(Address::parse(native.text()).text() == native.text());
    CHECK(native.service_id() == 0x13f15b3);
    CHECK_THROWS_WITH(Address::parse("ib:192.0.2.1:5555"), Contains("names no GID"));
    CHECK_THROWS_WITH(Address::parse("ib:[::]:5555"), Contains("names no GID"));
    CHECK_THROWS_WITH(Address::parse("ib:[fe80::1]:5555,pkey=18001"), Contains("not a partition key"));
    CHECK_THROWS_WITH(Address::parse("ib:[fe80::1]:5555,mtu=5"), Contains("not a partition key"));
}

TEST_CASE("A native address has the bytes that the kernel binds", "[address]") {
    const Address address = Address::parse("ib:[fe80::2:c903:a0:5de1]:5555,pkey=8001");
    const sockaddr_ib native = to_native(address);
    CHECK(native.sib_family == 27);
    CHECK(fmt::format("{:02x}", fmt::join(bytes_of(native).subspan(2), "")) ==
          "8001"                              // The partition.
          "00000000"                          // Flow information.
          "fe800000000000000002c90300a05de1"  // The GID.
          "00000000013f15b3"                  // The service ID, in the port space RDMA_PS_IB.
          "ffffffffffffffff"                  // Its mask.
          "0000000000000000");                // The scope.
    CHECK(to_socket_address(reinterpret_cast<const sockaddr&>(native)) == address.socket);
}

struct Connected : Connection::Owner {
    explicit Connected(uint32_t send_slots = 2) {
        fabric.connect(peer, 3260, {});
        REQUIRE(connections.back()->accept(*this, {}, send_slots));
    }
    void on_message(std::span<const std::byte>) override {}
    void on_broken(const char* why) override { broken = why; }

    Connection& connection() { return *connections.front(); }
    void settle() { test::settle(shard, fabric, context); }
    void start(Dma& dma, const Work& work) {
        dma.start(connection(), work, [this](bool moved) { results.push_back(moved); });
    }
    std::span<const RemoteBuffer> offer(uint32_t bytes) {
        peer.regions[7].assign(bytes, std::byte{0xff});
        remote.key.set(7);
        remote.length.set(bytes);
        return {&remote, 1};
    }

    test::TestShard shard;
    PageBuffer pages{16};
    std::unique_ptr<test::FakeFabric> unclaimed = std::make_unique<test::FakeFabric>();
    test::FakeFabric& fabric = *unclaimed;
    Context context{shard, std::move(unclaimed), pages.bytes()};
    std::vector<std::unique_ptr<Connection>> connections;
    std::unique_ptr<Listener> listener =
        context.listen(Address::parse("192.0.2.1:3260"),
                       [this](auto connection) { connections.push_back(std::move(connection)); });
    FakePeer peer;
    RemoteBuffer remote{};
    std::vector<bool> results;
    std::string broken;
};

TEST_CASE_METHOD(Connected, "The longest message arrives whole, and invalidates its key", "[dma]") {
    std::vector<std::byte> message(max_message_bytes);
    test::fill_pattern(message, 1);
    Dma dma;
    start(dma, {.message = message, .invalidate_key = 42});
    settle();
    REQUIRE(peer.inbox.size() == 1);
    CHECK(peer.inbox[0].bytes == message);
    CHECK(peer.inbox[0].invalidated_key == 42U);
    CHECK(results == std::vector{true});
}

TEST_CASE_METHOD(Connected, "Stamps follow the order on the wire, even where one message overtakes",
                 "[dma]") {
    std::array<std::vector<std::byte>, 3> messages{std::vector<std::byte>(1000), std::vector<std::byte>(1000),
                                                   std::vector<std::byte>(10)};
    std::array<Dma, 3> dmas;
    uint8_t sequence = 0;
    for (size_t i = 0; i < dmas.size(); ++i) {
        const auto stamp = [&message = messages[i], &sequence] { message[0] = std::byte{sequence++}; };
        start(dmas[i], {.message = messages[i], .stamp = stamp});
    }
    settle();
    REQUIRE(peer.inbox.size() == 3);
    CHECK(peer.inbox[1].bytes.size() == 10);
    for (size_t i = 0; i < dmas.size(); ++i) CHECK(peer.inbox[i].bytes[0] == std::byte(i));
}

TEST_CASE_METHOD(Connected, "Zeros go out with no copy", "[dma]") {
    Dma dma;
    start(dma, {.data = zero_span(max_io_bytes), .remote = offer(max_io_bytes)});
    settle();
    CHECK(fabric.counts.work_requests == 1);
    CHECK((peer.regions[7] == std::vector<std::byte>(max_io_bytes)));
}

TEST_CASE_METHOD(Connected, "Receive buffers go back in batches, and the rest at the first pause",
                 "[device]") {
    const std::array<std::byte, 1> message{};
    fabric.counts = {};
    for (uint32_t i = 0; i < 2 * refill_batch + 1; ++i) {
        peer.send(message);
        REQUIRE(context.poll());
    }
    CHECK(fabric.counts.refills == 2);
    CHECK(fabric.free_receives() == receive_slots - 1);
    CHECK_FALSE(context.poll());
    CHECK(fabric.free_receives() == receive_slots);
}

TEST_CASE_METHOD(Connected, "A slow post keeps the shard awake in proportion, for a millisecond at most",
                 "[device]") {
    const auto [posting, awake] = GENERATE(
        table<Nanos, Nanos>({{0, 0}, {100 * microsecond, 400 * microsecond}, {second, millisecond}}));
    fabric.on_post = [this, posting = posting] { shard.fake_clock.time += posting; };
    Dma probe;
    start(probe, {});
    settle();

    const Nanos posted = shard.fake_clock.time;
    for (; shard.fake_clock.time - posted < 2 * millisecond; shard.fake_clock.time += 10 * microsecond) {
        shard.begin_turn();
        context.prepare_to_sleep();
        if (!shard.has_work()) break;
        shard.finish_turn();
    }
    CHECK(shard.fake_clock.time - posted == awake);
    CHECK(fabric.counts.armings == 1);
}

TEST_CASE_METHOD(Connected, "Pages come back even from an adapter that never flushes", "[connection]") {
    peer.stalled = peer.never_flushes = true;
    Dma dma;
    start(dma, {.direction = Direction::from_host, .data = pages.span(0, 512), .remote = offer(512)});
    shard.advance(stall_limit);
    CHECK(broken == "the host has stopped taking data");
    CHECK(results.empty());
    CHECK(fabric.may_touch(pages.bytes()));
    bool closed = false;
    connection().close([&closed] { closed = true; });
    REQUIRE(shard.run_until([&] { return closed; }));
    CHECK(results == std::vector{false});
    CHECK_FALSE(fabric.may_touch(pages.bytes()));
    CHECK(context.at_rest());
}

TEST_CASE_METHOD(Connected, "A connection past the limit, or with no READ depth, is not accepted",
                 "[connection]") {
    std::vector<FakePeer> peers(max_connections);
    FakePeer unreadable;
    fabric.connect(unreadable, 3260, {}, 0);
    CHECK_FALSE(connections.back()->accept(*this, {}, 1));
    size_t accepted = 1;
    for (FakePeer& each : peers) {
        fabric.connect(each, 3260, {});
        if (connections.back()->accept(*this, {}, 1)) ++accepted;
    }
    CHECK(accepted == max_connections);
    connections.pop_back();
    CHECK(peers.back().state == FakePeer::State::rejected);
}

TEST_CASE_METHOD(Connected, "A crowd's queue pairs are not all destroyed in one turn", "[connection]") {
    std::vector<FakePeer> peers(100);
    for (FakePeer& each : peers) {
        fabric.connect(each, 3260, {});
        REQUIRE(connections.back()->accept(*this, {}, 1));
    }
    connections.clear();
    shard.fake_clock.time += 2 * second;
    shard.begin_turn();
    shard.finish_turn();
    CHECK_FALSE(context.at_rest());
    settle();
    CHECK(context.at_rest());
}

}  // namespace
}  // namespace svc::rdma
