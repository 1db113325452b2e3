#include <catch2/catch.hpp>
#include <list>

#include "tests/unit/iscsi/iser_rig.h"

using namespace svc;
using namespace svc::iscsi;
using namespace svc::iscsi::testing;

namespace {

constexpr uint8_t to_read = IserHeader::read_key_valid;
constexpr uint8_t to_write = IserHeader::write_key_valid;
constexpr auto disconnected = test::FakePeer::State::disconnected;

}  // namespace

TEST_CASE("Over iSER, data arrives whole however much comes unasked and whenever its pages come") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 40U));
    CAPTURE(seed);
    IserRig rig(seed);
    const auto up_to = [&rig](uint32_t most) {
        return static_cast<uint32_t>(rig.shard.dice.below(most + 1));
    };
    IserHost host(rig, {"InitialR2T=No"});
    const uint32_t bytes = 1 + up_to(up_to(1) == 0 ? 20000 : 500000);
    const uint32_t first_burst = std::min(bytes, max_first_burst_bytes(Transport::iser));
    const uint32_t immediate = up_to(std::min(bytes, default_segment_bytes));
    const uint32_t unasked = up_to(1) == 0 ? immediate : first_burst;
    Io io{ToyCdb::write, bytes, up_to(9999), up_to(1) * up_to(bytes), up_to(1), unasked > immediate};
    const std::string data = rig.noise(bytes);

    const std::string fetchable = std::string(unasked, 'x') + data.substr(unasked);
    host.send(command_header(1, io), data.substr(0, immediate), host.offer(to_write, 7, fetchable, unasked));
    for (uint32_t at = immediate, number = 0, size = 0; at < unasked; at += size) {
        size = std::min(unasked - at, default_segment_bytes);
        host.send(data_out_header(1, no_tag, at, number++, at + size == unasked), data.substr(at, size));
        if (up_to(7) == 0) rig.target.heal();
    }
    rig.target.heal();
    CHECK(host.next().header.status == 0);
    CHECK((rig.on_disk(io.offset, bytes) == data));

    io.operation = ToyCdb::read;
    io.more_follows = false;
    CHECK(
        host.ask(command_header(2, io), {}, host.offer(to_read, 8, std::string(bytes, 'x'))).header.status ==
        0);
    CHECK((string_of(host.regions[8]) == data));
}

TEST_CASE("Over iSER, a turn's data and inline statuses are one chain, with few completions and one refill") {
    const uint32_t commands = GENERATE(1U, 32U);
    const bool reads = GENERATE(true, false);
    CAPTURE(commands, reads);
    IserRig rig;
    IserHost host(rig, Keys{});
    const std::string data = rig.noise(4096);
    rig.fabric.counts = {};
    for (uint32_t tag = 1; tag <= commands; ++tag) {
        const Header header = command_header(tag, {reads ? ToyCdb::read : ToyCdb::write, 4096});
        host.FakePeer::send(bytes_in(reads ? host.encode(header, {}, host.offer(to_read, tag, data))
                                           : host.encode(header, data)));
    }
    for (uint32_t answered = 0; answered < commands; ++answered) CHECK(host.next().header.status == 0);

    const test::FakeFabric::Counts counts = rig.fabric.counts;
    CHECK(counts.work_requests == (reads ? 2 : 1) * commands);
    CHECK(counts.inline_messages == commands);
    CHECK(counts.posts == 1);
    CHECK(counts.send_completions == 1 + counts.work_requests / 16);  // The last, and every 16th.
    CHECK(counts.refills == 1);
}

TEST_CASE("A status invalidates its command's key, if it has one and the host has offered that") {
    const bool offered = GENERATE(true, false);
    const uint8_t greeting = IserHost::invalidates | (offered ? 0 : IserGreeting::no_remote_invalidation);
    IserRig rig;
    IserHost host(rig, {}, 1, greeting);
    CHECK(host.answer.at(0) == std::byte{greeting});
    host.ask(command_header(1, {ToyCdb::read, 4}), {}, host.offer(to_read, 5, "four"));
    CHECK(host.invalidated_key.value_or(0) == (offered ? 5 : 0));
    host.ask(command_header(2, {ToyCdb::write, 4}), {}, host.offer(to_write, 6, "four"));
    CHECK(host.invalidated_key.value_or(0) == (offered ? 6 : 0));
    host.ask(command_header(3, {ToyCdb::write, 4}), "four");
    CHECK_FALSE(host.invalidated_key);
}

TEST_CASE("Over iSER, nothing is longer than the host has room for") {
    IserRig rig;
    IserHost host(rig, {"InitiatorRecvDataSegmentLength=262144"});
    CHECK(host.ask(request_header(Opcode::nop_out), rig.noise(1000)).data.size() == 128);

    IserHost seeker(rig);
    seeker.ask(login_header(), join({"InitiatorName=" + host_name, "SessionType=Discovery",
                                     "RDMAExtensions=Yes", "InitiatorRecvDataSegmentLength=512"}));
    CHECK(seeker.ask(request_header(Opcode::nop_out), rig.noise(1000)).data.size() == 512);
}

TEST_CASE("A bad iSER message costs its own connection only") {
    IserRig rig;
    IserHost bystander(rig, {}, 2);
    IserHost host(rig, Keys{});
    const std::string ping = host.encode(request_header(Opcode::nop_out), "ping");
    SECTION("half a header") { host.send_bytes(ping.substr(0, 40)); }
    SECTION("less data than it claims") { host.send_bytes(ping.substr(0, ping.size() - 1)); }
    SECTION("a hello") { host.send_bytes('\x20' + ping.substr(1)); }
    SECTION("more data than was agreed") { host.send(request_header(Opcode::nop_out), rig.noise(8196)); }
    SECTION("more than a buffer holds") { host.send(request_header(Opcode::nop_out), rig.noise(9000)); }
    SECTION("a write with no key") { host.send(command_header(1, {ToyCdb::write, 512})); }
    SECTION("a read into too small a buffer") {
        host.send(command_header(1, {ToyCdb::read, 512}), {}, host.offer(to_read, 5, "four"));
    }
    CHECK(host.state == disconnected);
    CHECK_FALSE(host.poll());
    CHECK(rig.target.received_bytes == 0);
    CHECK(rig.target.nexus_count() == 1);
    CHECK(bystander.answers_ping());
}

TEST_CASE("Over iSER, an abort or a new login is answered only once the adapter has let go of the pages") {
    IserRig rig;
    IserHost host(rig, Keys{});
    host.stalled = true;
    host.send(command_header(1, {ToyCdb::write, 8192}), {}, host.offer(to_write, 5, rig.noise(8192)));
    REQUIRE(rig.fabric.may_touch(rig.target.disk.bytes()));
    SECTION("an abort") {
        host.send(abort_header(1));
        CHECK(rig.target.task_count() == 1);
        host.stalled = false;
        CHECK(host.next().is(Opcode::task_response));
        CHECK(host.answers_ping());
    }
    SECTION("a new login, on an adapter that never flushes") {
        host.never_flushes = true;
        IserHost successor(rig);
        successor.send(login_header(), join(normal_login({"RDMAExtensions=Yes"})));
        CHECK_FALSE(successor.poll());
        rig.pass_seconds(4);
        CHECK(successor.next().login_status() == 0);
    }
    CHECK_FALSE(rig.fabric.may_touch(rig.target.disk.bytes()));
    CHECK(rig.target.task_count() == 0);
}

TEST_CASE("iSER hosts that never log in, take nothing or exceed their window cost the others nothing") {
    IserRig rig;
    IserHost bystander(rig, {}, 2);
    std::list<IserHost> others;
    SECTION("more that never log in than the adapter has connections") {
        while (others.size() < rdma::max_connections + 100) {
            REQUIRE(others.emplace_back(rig).state == test::FakePeer::State::accepted);
            rig.settle();
        }
    }
    SECTION("one that stalls, with more commands than its window") {
        IserHost& host = others.emplace_back(rig, Keys{});
        host.stalled = true;
        const IserHeader buffer = host.offer(to_read, 5, rig.noise(4096));
        for (uint32_t tag = 0; tag < 1000; ++tag)
            host.send(command_header(tag, {ToyCdb::read, 4096}), {}, buffer);
        CHECK(rig.target.task_count() <= command_capacity);
    }
    CHECK(IserHost(rig, {}, 3).answers_ping());
    for (uint32_t waited = 0; waited < silence_seconds; waited += 5) {
        CHECK(bystander.answers_ping());
        rig.pass_seconds(5);
    }
    CHECK(std::ranges::count(others, disconnected, &IserHost::state) == std::ssize(others));
}
