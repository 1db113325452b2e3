// Throttles and meters, on a clock that makes the rates exact.
#include "tests/unit/scsi/pair_rig.h"

namespace svc::test::requests {
namespace {

constexpr uint64_t mib = 1 << 20;

std::shared_ptr<scsi::Throttle> limit(uint64_t iops, uint64_t bytes_per_second = 0) {
    return std::make_shared<scsi::Throttle>(7, iops, bytes_per_second, true);
}

// A host that keeps `depth` commands outstanding.
struct Stream {
    void top_up() {
        for (auto command = login.commands.begin(); command != login.commands.end();) {
            if (!command->retired) {
                ++command;
                continue;
            }
            ASSERT(command->outcome == "good");
            ++finished;
            command = login.commands.erase(command);
        }
        while (login.commands.size() < depth) login.submit(request);
    }

    ScsiLogin& login;
    ScsiRequest request;
    size_t depth = 8;
    double finished = 0;
};

// What each has finished in a second. The throttles have used up their credit before that starts.
std::vector<double> rates(TestShard& shard, std::vector<Stream> streams, int seconds = 2) {
    const auto run_for = [&](Nanos duration) {
        for (Nanos time = 0; time < duration; time += 2 * millisecond) {
            for (Stream& stream : streams) stream.top_up();
            shard.advance(2 * millisecond);
        }
    };
    for (Stream& stream : streams) stream.login.commands.clear();
    run_for(second / 2);
    for (Stream& stream : streams) stream.finished = 0;
    run_for(seconds * second);
    std::vector<double> results;
    results.reserve(streams.size());
    for (const Stream& stream : streams) results.push_back(stream.finished / seconds);
    const auto is_retired = [](const ScsiCommand& command) { return command.retired; };
    for (Stream& stream : streams)
        REQUIRE(shard.run_until([&] { return std::ranges::all_of(stream.login.commands, is_retired); }));
    return results;
}

Approx about(double rate) { return Approx(rate).epsilon(0.02); }

struct ThrottledHosts : ScsiRig {
    // Uses up the credit of a throttle of 1 IOPS, and returns a write that then has to wait.
    ScsiCommand& held_write() {
        server.throttle_disk(1, {limit(1)});
        REQUIRE(a.run(read(0)) == "good");
        ScsiCommand& command = a.send(write(0, filled('x')));
        REQUIRE(command.outcome == "pending");
        return command;
    }

    Meter meter(void (scsi::Server::*add)(MeterSums&) const, uint64_t serial) const {
        MeterSums sums;
        (server.*add)(sums);
        return sums.by_serial[serial];
    }

    ScsiLogin& a = login('a');
    ScsiLogin& b = login('b');
};

TEST_CASE_METHOD(ThrottledHosts, "A throttle holds its rate at any depth", "[throttle]") {
    server.throttle_disk(1, {limit(300)});
    const size_t depth = GENERATE(1, 64);
    CHECK(rates(shard, {{a, write(0, filled('x')), depth}})[0] == about(300));
}

TEST_CASE_METHOD(ThrottledHosts, "The tightest of a command's limits holds it", "[throttle]") {
    server.throttle_disk(1, {limit(200, mib)});
    CHECK(rates(shard, {{a, read(0, 1)}})[0] == about(200));
    CHECK(rates(shard, {{a, read(0, 32)}})[0] == about(64));
    server.throttle_host(serial_of('a'), {limit(1000), limit(50)});
    const std::vector<double> both = rates(shard, {{a, read(0)}, {b, read(0)}});
    CHECK(both[0] == about(50));
    CHECK(both[1] == about(150));
}

TEST_CASE_METHOD(ThrottledHosts, "A flood gets no more of a throttle than one command at a time does",
                 "[throttle]") {
    server.throttle_disk(1, {limit(200)});
    for (const double rate : rates(shard, {{a, read(0), 200}, {b, read(0), 1}})) CHECK(rate == about(100));
}

TEST_CASE_METHOD(ThrottledHosts, "A command of several seconds' worth passes among small ones",
                 "[throttle]") {
    server.throttle_disk(1, {limit(0, mib)});
    const ScsiCommand& large = a.send(read(0, 3 * max_io_sectors));
    rates(shard, {{b, read(0, 8)}}, 3);
    CHECK(large.outcome == "good");
}

TEST_CASE_METHOD(ThrottledHosts, "A command counts once, however many pieces it has", "[throttle]") {
    server.throttle_disk(1, {limit(1)});
    CHECK(a.run(read(0, 3 * max_io_sectors)) == "good");
    const ScsiCommand& next = a.send(unmap({{0, 8}, {16, 8}}));
    CHECK(next.outcome == "pending");
    shard.advance(second);
    CHECK(next.outcome == "good");
}

TEST_CASE_METHOD(ThrottledHosts, "Idling saves up only a moment's worth", "[throttle]") {
    server.throttle_disk(1, {limit(1000)});
    shard.advance(60 * second);
    int passed = 0;
    while (passed < 100 && a.run(read(0)) == "good") ++passed;
    CHECK(passed == 51);
    shard.advance(second);
}

TEST_CASE_METHOD(ThrottledHosts, "A held command has no pages, and holds up none that moves no blocks",
                 "[throttle]") {
    const ScsiCommand& held = held_write();
    CHECK(buffers.leased_pages() == 0);
    for (const ScsiRequest& request : {test_unit_ready(), inquiry(), synchronize_cache(), reserve_in(0)})
        CHECK(a.run(request) == "good");
    shard.advance(second);
    CHECK(held.outcome == "good");
}

TEST_CASE_METHOD(ThrottledHosts, "A change applies to the commands that are waiting", "[throttle]") {
    const ScsiCommand& held = held_write();
    server.throttle_disk(1, GENERATE(scsi::Throttles{}, scsi::Throttles{limit(1000)}));
    shard.settle();
    CHECK(held.outcome == "good");
}

TEST_CASE_METHOD(ThrottledHosts, "A held write that is ended in any way never lands", "[throttle]") {
    const ScsiCommand& held = held_write();
    SECTION("abort") { CHECK(a.manage(Function::abort_task, held.tag).answered); }
    SECTION("reset") { CHECK(b.manage(Function::lun_reset).answered); }
    SECTION("logout") { a.close(); }
    SECTION("removal of its disk") { CHECK(remove_disk(1)); }
    SECTION("removal of its host") {
        server.remove_host(serial_of('a'), [] {});
    }
    SECTION("another's reservation") { CHECK(b.run({.cdb = hex("16")}) == "good"); }
    shard.advance(2 * second);
    CHECK((held.retired && held.outcome != "good"));
    CHECK(stored(0) == filled(0));
}

TEST_CASE_METHOD(ThrottledHosts, "Aborted commands cost others nothing", "[throttle]") {
    held_write();
    for (int round = 0; round < 20; ++round) {
        a.send(read(0));
        a.manage(Function::abort_task_set);
    }
    const ScsiCommand& others = b.send(read(0));
    shard.advance(second);
    CHECK(others.outcome == "good");
}

TEST_CASE_METHOD(ThrottledHosts, "A copy obeys both its disks, wherever it was sent", "[throttle]") {
    for (const uint32_t serial : {2, 3}) {
        add_disk(serial);
        server.map(serial_of('a'), serial, serial);
    }
    a.attentions();
    server.throttle_disk(GENERATE(2, 3), {limit(0, mib)});
    const ScsiRequest copy = extended_copy({uid_of(2), uid_of(3)}, {{0, 1, 0, 0, 32}});
    CHECK(rates(shard, {{a, copy, 1}})[0] == about(64));
}

TEST_CASE_METHOD(ThrottledHosts, "A throttle applies to later logins", "[throttle]") {
    server.throttle_host(serial_of('c'), {limit(100)});
    CHECK(rates(shard, {{login('c'), read(0)}})[0] == about(100));
}

TEST_CASE_METHOD(PairRig, "The nodes of a pair share a throttle as their loads need", "[throttle][pair]") {
    hand_over(one, 2);
    for (PairNode* const node : {&one, &two})
        node->server.throttle_host(ScsiRig::serial_of('a'), {limit(400)});
    // Each goes through the node that is not the owner.
    const Stream first{login(two, 'a'), read(0)};
    const Stream other{login(one, 'a'), on_lun(1, read(0))};
    CHECK(rates(shard, {first})[0] == about(400));
    for (const double rate : rates(shard, {first, other})) CHECK(rate == about(200));

    two.server.throttle_disk(2, {std::make_shared<scsi::Throttle>(8, 100, 0, false)});
    const std::vector<double> uneven = rates(shard, {first, other});
    CHECK(uneven[0] == about(300));
    CHECK(uneven[1] == about(100));
}

TEST_CASE_METHOD(PairRig, "A long line of forwarded commands is delayed, not refused", "[throttle][pair]") {
    ScsiLogin& far = login(two, 'a');
    far.commands.clear();
    one.server.throttle_disk(1, {limit(1)});
    for (int count = 0; count < 30; ++count) far.submit(read(0, 128));
    shard.advance(30 * second);
    CHECK(std::ranges::count(far.commands, "good", &ScsiCommand::outcome) == 30);
}

TEST_CASE_METHOD(PairRig, "A handover does not wait for a throttle", "[throttle][pair]") {
    ScsiLogin& host = login(one, 'a');
    one.server.throttle_disk(1, {limit(1)});
    for (int count = 0; count < 3; ++count) host.send(write(count, filled('x')));
    REQUIRE(host.commands.back().outcome == "pending");
    hand_over(one);
    CHECK(host.commands.back().outcome == "good");
    CHECK(one.giving == 0);
}

TEST_CASE_METHOD(ThrottledHosts, "A command is counted once, for its disk, its host and its port",
                 "[meter]") {
    const Meter before = meter(&scsi::Server::add_disk_meters, 1);
    disk().hold();
    a.send(write(0, filled('x', max_io_sectors + 1)));
    shard.advance(3 * millisecond);
    release_all();
    b.run(read(0, 8));
    b.run(read(default_sectors));
    disk().fault = [](const BlockIo&) { return Status::medium_error; };
    b.run(read(0));

    const Meter counted = meter(&scsi::Server::add_disk_meters, 1).since(before);
    CHECK(counted.writes.count() == 1);
    CHECK(counted.writes.bytes == max_io_bytes + sector_bytes);
    CHECK(counted.writes.mean() == 3 * millisecond);
    CHECK(counted.reads.bytes == 8 * sector_bytes);
    CHECK(counted.others == 1);
    CHECK(counted.errors == 1);
    CHECK(counted.throttled == 0);
    CHECK(meter(&scsi::Server::add_host_meters, serial_of('a')).reads.count() == 0);
    CHECK(meter(&scsi::Server::add_host_meters, serial_of('b')).reads.count() == 1);
    CHECK(server.port_meters().at(iscsi_port).since(before).requests() == 4);
}

TEST_CASE_METHOD(ThrottledHosts, "The time in a throttle is counted, and is part of the latency", "[meter]") {
    held_write();
    shard.advance(second);
    const Meter counted = meter(&scsi::Server::add_disk_meters, 1);
    CHECK(counted.throttled == 1);
    CHECK(counted.throttled_time == second - RateLimit::max_credit);
    CHECK(counted.writes.time == counted.throttled_time);
}

}  // namespace
}  // namespace svc::test::requests
