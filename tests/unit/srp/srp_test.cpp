#include <fmt/core.h>

#include <catch2/catch.hpp>

#include "drivers/srp/credits.h"
#include "drivers/srp/nexus.h"
#include "tests/support/srp_rig.h"

namespace svc::test {
namespace {

using enum SrpIo::Descriptor;
using State = FakePeer::State;
constexpr SrpLogin another_channel{.flags = 0x81};

struct LoggedIn : SrpRig {
    const Bytes& response_to(const SrpIo& io) {
        const uint64_t tag = host.submit(channel, io);
        settle();
        return host.responses.at(tag);
    }
    bool serves(SrpHost& someone, SrpHost::Channel& on) {
        const uint64_t before = someone.reads_verified;
        someone.submit(on);
        settle();
        return someone.reads_verified == before + 1;
    }

    SrpHost& host = add_host();
    SrpHost::Channel& channel = host.log_in();
};

uint64_t reject_reason(const SrpHost::Channel& channel) {
    REQUIRE(channel.state == State::rejected);
    REQUIRE(channel.answer.size() == 32);
    REQUIRE(get_number(channel.answer, 0, 1) == 0xc2);
    return get_number(channel.answer, 4, 4);
}

TEST_CASE("A login in either layout is granted what Linux needs", "[login]") {
    SrpRig rig;
    SrpHost& host = rig.add_host();
    SrpHost::Channel& channel = host.log_in({.native = GENERATE(false, true)});
    REQUIRE(channel.is_open());
    REQUIRE(channel.answer.size() == 52);
    CHECK(get_number(channel.answer, 0, 1) == 0xc0);
    CHECK(get_number(channel.answer, 4, 4) == 65);
    CHECK(get_number(channel.answer, 8, 8) == 0x1122334455667788);
    CHECK(get_number(channel.answer, 16, 4) == 8260);
    CHECK(get_number(channel.answer, 20, 4) == 256);
    CHECK(get_number(channel.answer, 24, 2) == 0x0006);
    CHECK(get_number(channel.answer, 26, 1) == 0x80);
    host.submit(channel, {.writes = true, .descriptor = immediate});
    rig.settle();
    CHECK(rig.target.writes_received == 1);
    CHECK(rig.target.corrupt_pieces == 0);
    CHECK(rig.stops_clean());
}

TEST_CASE("A login in the other fabric's layout, or cut short, is refused", "[login]") {
    SrpRig rig;
    SrpHost& host = rig.add_host();
    const auto reason = [&](uint16_t port, bool native, size_t size) {
        Bytes login = SrpHost::login_request(1, {.native = native});
        login.resize(size);
        rig.fabric.connect(host.channels.emplace_back(host), port, login);
        return reject_reason(host.channels.back());
    };
    CHECK(reason(srp_native_port, false, 92) == 0x10000);
    CHECK(reason(srp_native_port, true, 63) == 0x10000);
    CHECK(reason(srp_ip_port, true, 56) == 0x10000);
    CHECK(rig.target.nexus_count() == 0);
}

TEST_CASE("A login that cannot be served is told why", "[login]") {
    SrpRig rig;
    SrpHost& host = rig.add_host();
    CHECK(reject_reason(host.log_in({.flags = 0, .request_bytes = 8261})) == 0x10002);
    CHECK(reject_reason(host.log_in({.ioc_guid = 7})) == 0x10003);
    CHECK(reject_reason(host.log_in({.formats = 0x000e})) == 0x10004);
    CHECK(reject_reason(host.log_in({.flags = 0x02})) == 0x10005);
    rig.target.strangers.insert(fmt::format("{:032x}", 1));
    CHECK(reject_reason(host.log_in()) == 0x10000);
    SrpHost::Channel babbler(host);
    rig.fabric.connect(babbler, srp_ip_port, Bytes(55));
    CHECK(reject_reason(babbler) == 0x10000);
    CHECK(rig.port().counters.rejected_logins == 6);
    CHECK(rig.stops_clean());
}

TEST_CASE("A host that wants more immediate data than fits logs in without any", "[login]") {
    SrpRig rig;
    SrpHost& host = rig.add_host();
    SrpHost::Channel& channel = host.log_in({.request_bytes = 68 + 16384});
    CHECK(get_number(channel.answer, 26, 1) == 0);
    host.submit(channel, {.writes = true, .descriptor = immediate});
    rig.settle();
    CHECK(channel.state == State::disconnected);
}

TEST_CASE("The add_target line names a port on either fabric", "[login]") {
    CHECK(srp::add_target_line({rdma::Address::parse("[2001:db8::1]:5555"), 1, 0xabc}) ==
          "id_ext=0000000000000001,ioc_guid=0000000000000abc,dest=[2001:db8::1]:5555");
    CHECK(srp::add_target_line({rdma::Address::parse("ib:[fe80::2:c903:a0:5de1]:5555"), 1, 0xabc}) ==
          "id_ext=0000000000000001,ioc_guid=0000000000000abc,dgid=fe800000000000000002c90300a05de1,"
          "pkey=ffff,service_id=00000000013f15b3");
}

TEST_CASE_METHOD(LoggedIn, "Data moves with every kind of descriptor, and each is counted", "[data]") {
    target.erratic = GENERATE(false, true);
    for (const bool writes : {false, true}) {
        host.submit(channel, {writes, 1 << 20, direct});
        host.submit(channel, {writes, 70001, indirect, 255, 255});
        host.submit(channel, {writes, 70001, indirect, 40, 2});
        host.submit(channel, {writes, 70001, indirect, 40, 0});
        host.submit(channel, {writes, 1 << 20, indirect, 2048, 12});  // Several windows.
        host.submit(channel, {writes, 5, indirect, 2048, 0});         // Whole windows of empty entries.
    }
    host.submit(channel, {true, 8192, immediate});
    advance(second);
    CHECK(host.reads_verified == 6);
    CHECK(target.writes_received == 7);
    CHECK(target.corrupt_pieces == 0);
    const srp::Counters counters = port().counters;
    CHECK(counters.direct == 2);
    CHECK(counters.indirect_inline == 2);
    CHECK(counters.indirect_partial == 4);
    CHECK(counters.indirect_fetched == 8);
    CHECK(counters.immediate == 1);
    CHECK(stops_clean());
}

TEST_CASE_METHOD(LoggedIn, "Immediate data that must wait holds no receive buffer", "[data]") {
    host.submit(channel, {.writes = true, .bytes = 8192, .descriptor = immediate, .holds = true});
    settle();
    CHECK(fabric.free_receives() == rdma::receive_slots);
    for (uint32_t i = 0; i < rdma::receive_slots; ++i) response_to({true, 512, immediate});
    target.release_held();
    settle();
    CHECK(target.writes_received == rdma::receive_slots + 1);
    CHECK(target.corrupt_pieces == 0);
}

TEST_CASE_METHOD(LoggedIn, "A response carries residuals and sense", "[data]") {
    const auto residuals = [&](bool writes, uint32_t wanted) {
        const Bytes& response = response_to({.writes = writes, .bytes = 1000, .wanted_bytes = wanted});
        return std::vector{get_number(response, 18, 1), get_number(response, 20, 4),
                           get_number(response, 24, 4)};
    };
    CHECK(residuals(false, 1000) == std::vector<uint64_t>{0, 0, 0});
    CHECK(residuals(true, 1024) == std::vector<uint64_t>{0x04, 24, 0});
    CHECK(residuals(true, 600) == std::vector<uint64_t>{0x08, 400, 0});
    CHECK(residuals(false, 1024) == std::vector<uint64_t>{0x10, 0, 24});
    CHECK(residuals(false, 0) == std::vector<uint64_t>{0x20, 0, 1000});

    const uint8_t sense_bytes = GENERATE(18, 96);  // The longer does not fit inline.
    const Bytes& response = response_to({.sense_bytes = sense_bytes});
    CHECK(get_number(response, 18, 2) == 0x0202);
    CHECK(get_number(response, 28, 4) == sense_bytes);
    REQUIRE(response.size() == 36U + sense_bytes);
    CHECK(has_pattern(std::span(response).subspan(36), host.last_tag));
}

TEST_CASE("An adapter that takes nothing inline still sends every status", "[data]") {
    SrpRig rig;
    rig.fabric.inline_bytes = 0;
    SrpHost& host = rig.add_host();
    SrpHost::Channel& channel = host.log_in();
    for (int i = 0; i < 32; ++i) host.submit(channel);
    rig.settle();
    CHECK(host.reads_verified == 32);
}

TEST_CASE_METHOD(LoggedIn, "A long CDB and the task attribute reach the SCSI layer", "[data]") {
    Bytes command = host.build(channel, {});
    put_number(command, 29, 1, 2);
    put_number(command, 31, 1, 16);
    command.insert(command.begin() + 48, 16, std::byte{0x5a});
    host.send(channel, command);
    settle();
    CHECK(host.reads_verified == 1);
    CHECK(target.last_attribute == scsi::TaskAttribute::ordered);
    CHECK(target.last_cdb[31] == 0x5a);
    response_to({});
    CHECK(target.last_cdb[31] == 0);
}

TEST_CASE_METHOD(LoggedIn, "A turn's reads leave as one chain, with few completions and one refill",
                 "[data]") {
    fabric.counts = {};
    for (int i = 0; i < 32; ++i) host.submit(channel);
    settle();
    CHECK(host.reads_verified == 32);
    CHECK(fabric.counts.work_requests == 64);
    CHECK(fabric.counts.inline_messages == 32);
    CHECK(fabric.counts.posts == 1);
    CHECK(fabric.counts.send_completions == 4);
    CHECK(fabric.counts.refills == 1);
}

TEST_CASE_METHOD(LoggedIn, "A lone read's data and status are one post, with one completion", "[data]") {
    fabric.counts = {};
    REQUIRE(serves(host, channel));
    CHECK(fabric.counts.work_requests == 2);
    CHECK(fabric.counts.posts == 1);
    CHECK(fabric.counts.send_completions == 1);
}

TEST_CASE_METHOD(LoggedIn, "A turn's immediate writes cost one chain of inline statuses", "[data]") {
    fabric.counts = {};
    for (int i = 0; i < 32; ++i) host.submit(channel, {.writes = true, .descriptor = immediate});
    settle();
    CHECK(target.writes_received == 32);
    CHECK(fabric.counts.work_requests == 32);
    CHECK(fabric.counts.inline_messages == 32);
    CHECK(fabric.counts.posts == 1);
    CHECK(fabric.counts.send_completions == 2);
    CHECK(fabric.counts.refills == 1);
}

TEST_CASE_METHOD(LoggedIn, "Fetches leave as many at once as the host allows, with the statuses before them",
                 "[data]") {
    fabric.counts = {};
    for (int i = 0; i < 32; ++i) host.submit(channel, {.writes = true});
    settle();
    CHECK(target.writes_received == 32);
    CHECK(fabric.counts.work_requests == 64);
    CHECK(fabric.counts.posts == 32 / 4 + 1);
}

TEST_CASE_METHOD(LoggedIn, "A malformed unit costs that channel only", "[fault]") {
    SrpHost::Channel& sibling = host.log_in(another_channel);
    const auto changed = [&](const SrpIo& io, size_t offset, size_t size, uint64_t value) {
        Bytes command = host.build(channel, io);
        put_number(command, offset, size, value);
        return command;
    };
    const auto cut = [&](const SrpIo& io, size_t size) {
        Bytes command = host.build(channel, io);
        command.resize(size);
        return command;
    };
    const SrpIo whole{false, 4096, indirect, 4, 4};
    const SrpIo partial{false, 4096, indirect, 4, 1};
    const SrpIo carried{true, 512, immediate};
    const std::vector<Bytes> units{
        cut({}, 0),
        cut({}, 47),
        cut({}, 63),
        cut(whole, 131),
        cut(carried, 50),
        cut(carried, 579),
        changed({}, 0, 1, 0x77),                // Its type.
        changed({}, 0, 1, 0x41),                // A credit response.
        changed({}, 5, 1, 0x04),                // Its kind of descriptor.
        changed({}, 5, 1, 0x11),                // Both directions.
        changed({}, 31, 1, 0xfc),               // The CDB's length.
        changed(carried, 5, 1, 0x03),           // Immediate data-in.
        changed(carried, 48, 4, 0xffffffff),    // Its length.
        changed(whole, 60, 4, 48),              // The table's length.
        changed(whole, 60, 4, 65),              //
        changed(partial, 60, 4, 65537 * 16UL),  //
        changed(whole, 64, 4, 4097),            // The total.
        changed(partial, 64, 4, 4097),          // The same, found only by the fetch.
    };
    const size_t index = GENERATE(range(0, 18));
    CAPTURE(index);
    host.send(channel, units.at(index));
    settle();
    CHECK(channel.state == State::disconnected);
    CHECK(port().counters.protocol_errors == 1);
    CHECK(host.responses.empty());
    CHECK(serves(host, sibling));
    CHECK(stops_clean());
}

TEST_CASE_METHOD(LoggedIn, "A bad key, an oversized message or a logout ends the channel", "[fault]") {
    Bytes command = host.build(channel, {});
    SECTION("bad key") { put_number(command, 56, 4, 0xbad); }
    SECTION("oversized") { command.resize(rdma::max_message_bytes + 1); }
    SECTION("logout") { put_number(command, 0, 1, 0x03); }
    host.send(channel, command);
    settle();
    CHECK(channel.state == State::disconnected);
    CHECK(host.responses.empty());
    CHECK(target.nexus_count() == 0);
    CHECK(stops_clean());
}

TEST_CASE_METHOD(LoggedIn, "A host that exceeds its credits is disconnected", "[credits]") {
    SrpHost& neighbour = add_host();
    SrpHost::Channel& neighbours = neighbour.log_in();
    while (channel.credits() > 0) host.submit(channel, {.holds = true});
    settle();
    REQUIRE(channel.is_open());
    host.submit(channel);
    settle();
    CHECK(channel.state == State::disconnected);
    CHECK(target.task_count() == 0);
    CHECK(serves(neighbour, neighbours));
    CHECK(stops_clean());
}

TEST_CASE_METHOD(LoggedIn, "A host that takes no responses cannot pile up requests", "[credits]") {
    channel.stalled = true;
    size_t most = 0;
    for (int i = 0; i < 1000 && channel.is_open(); ++i) {
        host.submit(channel);
        settle();
        most = std::max(most, target.task_count());
    }
    CHECK(channel.state == State::disconnected);
    CHECK(most == size_t{srp::max_channel_credits} * srp::requests_per_credit);
    CHECK(stops_clean());
}

TEST_CASE("Credits are never overpromised, and last until the limit of channels", "[credits]") {
    SrpRig rig;
    int64_t promised = 0;
    const auto fill = [&](SrpHost& host) {
        while (host.log_in(another_channel).is_open()) promised += host.channels.back().granted();
        CHECK(reject_reason(host.channels.back()) == 0x10006);
        return host.channels.size() > 1;
    };
    while (fill(rig.add_host())) continue;
    CHECK(rig.port().channels == srp::max_channels);
    CHECK(promised <= srp::total_credits);

    // All of them at once, which is more than the receive queue holds.
    size_t sent = 0;
    for (SrpHost& host : rig.hosts)
        for (SrpHost::Channel& channel : host.channels)
            for (; channel.credits() > 0; ++sent) host.submit(channel, {.bytes = 0, .holds = true});
    rig.settle();
    CHECK(rig.target.task_count() == sent);
    CHECK(rig.port().counters.protocol_errors == 0);
}

TEST_CASE("One initiator cannot take all the credits, through however many ports", "[credits]") {
    srp::CreditBudget budget;
    uint32_t taken = 0;
    while (const uint32_t more = budget.take("greedy")) taken += more;
    CHECK(taken <= srp::total_credits / 4);
    CHECK(budget.take("modest") == srp::max_channel_credits);
}

TEST_CASE("A host with many processors gets a few channels of full depth, at every reconnect", "[credits]") {
    SrpRig rig;
    SrpHost& host = rig.add_host();
    for (int round = 0; round < 2; ++round) {
        for (size_t i = 0; i < srp::max_nexus_channels; ++i) {
            const SrpHost::Channel& channel = host.log_in(i == 0 ? SrpLogin{} : another_channel);
            rig.settle();
            CHECK(channel.granted() == 65);
        }
        CHECK(reject_reason(host.log_in(another_channel)) == 0x10006);
        CHECK(rig.port().channels == srp::max_nexus_channels);
    }
}

TEST_CASE_METHOD(LoggedIn, "The answer to an abort brings the victim's credit back", "[abort]") {
    const uint64_t victim = host.submit(channel, {.holds = true});
    const uint64_t abort = host.manage(channel, SrpHost::abort_task, victim);
    settle();
    const Bytes& response = host.responses.at(abort);
    CHECK(get_number(response, 4, 4) == 2);
    CHECK(get_number(response, 18, 1) == 0x01);
    CHECK(get_number(response, 32, 4) == 4);
    CHECK(get_number(response, 36, 4) == 0);
    CHECK_FALSE(host.responses.contains(victim));
    CHECK(channel.credit_requests == 0);
}

TEST_CASE_METHOD(LoggedIn, "A reset on one channel gives the others their credits back", "[abort]") {
    SrpHost::Channel& sibling = host.log_in(another_channel);
    CHECK(get_number(sibling.answer, 26, 1) == 0x82);
    while (sibling.credits() > 1) host.submit(sibling, {.holds = true});
    host.manage(channel, SrpHost::lun_reset);
    settle();
    CHECK(host.pending.empty());
    CHECK(sibling.credits() == sibling.granted());
}

TEST_CASE_METHOD(LoggedIn, "A function that is not supported is answered as such", "[abort]") {
    const uint64_t tag = host.manage(channel, GENERATE(0x40, 0x33));
    settle();
    CHECK(get_number(host.responses.at(tag), 36, 4) == 4);
}

TEST_CASE_METHOD(LoggedIn, "An abort is not answered while the victim's data or status may still move",
                 "[abort]") {
    SrpHost::Channel& sibling = host.log_in(another_channel);
    sibling.stalled = true;
    const uint64_t victim = host.submit(sibling, {.writes = GENERATE(false, true)});
    const uint64_t abort = host.manage(channel, SrpHost::abort_task, victim);
    settle();
    CHECK_FALSE(host.responses.contains(abort));
    sibling.stalled = false;
    settle();
    CHECK(host.responses.contains(abort));
    CHECK(host.stray_responses + fabric.counts.access_errors == 0);
}

TEST_CASE_METHOD(LoggedIn, "A lost channel's commands are aborted, and its siblings' are not", "[nexus]") {
    SrpHost::Channel& sibling = host.log_in(another_channel);
    host.submit(channel, {.writes = true, .descriptor = immediate, .holds = true});
    host.submit(sibling, {.holds = true});
    settle();
    channel.disconnect();
    settle();
    target.release_held();
    settle();
    CHECK(target.writes_received == 0);
    CHECK(host.reads_verified == 1);
    CHECK(port().channels == 1);
}

TEST_CASE_METHOD(LoggedIn, "A new login waits until the old nexus has drained", "[nexus]") {
    target.held_tasks_linger = true;
    SrpHost::Channel& sibling = host.log_in(another_channel);
    host.submit(channel, {.holds = true});
    settle();
    SrpHost::Channel& successor = host.log_in();
    advance(second);
    CHECK(channel.state == State::disconnected);
    CHECK(sibling.state == State::disconnected);
    REQUIRE(successor.state == State::waiting);

    SECTION("and is then accepted") {
        target.release_held();
        settle();
        CHECK(get_number(successor.answer, 26, 1) == 0x81);
        CHECK(serves(host, successor));
    }
    SECTION("unless a newer one comes") {
        SrpHost::Channel& newest = host.log_in();
        CHECK(reject_reason(successor) == 0x10000);
        target.release_held();
        settle();
        CHECK(serves(host, newest));
    }
    SECTION("or that takes too long") {
        advance(srp::login_wait_limit);
        CHECK(reject_reason(successor) == 0x10001);
    }
    SECTION("or the host gives up") {
        successor.disconnect();
        target.release_held();
        settle();
        CHECK(target.nexus_count() == 0);
    }
    SECTION("with only so many beside it") {
        for (size_t i = 1; i < srp::max_waiting_logins; ++i) host.log_in(another_channel);
        CHECK(reject_reason(host.log_in(another_channel)) == 0x10001);
    }
    CHECK(stops_clean());
}

TEST_CASE_METHOD(LoggedIn, "A removed host is logged out", "[nexus]") {
    host.submit(channel, {.holds = true});
    settle();
    target.evict_all();
    settle();
    CHECK(channel.state == State::disconnected);
    CHECK(server.at_rest());
}

TEST_CASE_METHOD(LoggedIn, "A silent host expires, and an idle one does not", "[nexus]") {
    SrpHost& idle = add_host();
    SrpHost::Channel& idles = idle.log_in();
    channel.stalled = true;
    if (GENERATE(false, true)) host.submit(channel, {.writes = true});
    advance(rdma::probe_interval + rdma::stall_limit + second);
    CHECK(channel.state == State::disconnected);
    CHECK(target.nexus_count() == 1);
    advance(100 * second);
    CHECK(serves(idle, idles));
}

}  // namespace
}  // namespace svc::test
