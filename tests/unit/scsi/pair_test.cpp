// Both nodes serve: each rule, by script.
#include "tests/unit/scsi/pair_rig.h"

namespace svc::test::requests {
namespace {

ScsiRequest port_groups() { return {.cdb = hex("a3 0a 00000000 00000100 00 00"), .in_bytes = 256}; }
ScsiRequest reserve_6() { return {.cdb = hex("16")}; }
ScsiRequest release_6() { return {.cdb = hex("17")}; }
ScsiRequest ordered(ScsiRequest request) { return with(TaskAttribute::ordered, std::move(request)); }

TEST_CASE_METHOD(PairRig, "Data of any size crosses the link both ways", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    ScsiLogin& far = login(two, 'a');
    for (const uint32_t sectors : {1, 128, 129, 2048, 4100}) {
        const std::string data = numbered(sectors);
        CHECK(far.run(write(sectors + 1, data)) == "good");
        CHECK((near.send(read(sectors + 1, sectors)).in == data));
        CHECK((far.send(read(sectors + 1, sectors)).in == data));
    }
    CHECK(far.run(compare_and_write(0, filled(0), filled('x'))) == "good");
    CHECK(near.run(compare_and_write(0, filled(0), filled('y'))) == "e/1d00");
    CHECK(far.send(read(ScsiRig::default_sectors)).sense == near.send(read(ScsiRig::default_sectors)).sense);
    for (const ScsiRequest& request : {write(0, filled(0)), write(0, filled(0, 300)), read(0, 300)}) {
        ScsiCommand& failing = far.submit(stalled(request));
        failing.fails_transfers = true;
        release_all();
        CHECK(failing.outcome == "b/4b00");
    }
    CHECK(one.server.logins().size() == 1);
}

TEST_CASE_METHOD(PairRig, "A small forwarded read or write takes one round trip", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    stall_link();
    for (const ScsiRequest& request : {write(0, filled('x', 128)), read(0, 128)}) {
        const ScsiCommand& command = far.send(request);
        deliver_to(one);
        deliver_to(two);
        CHECK(command.outcome == "good");
    }
}

TEST_CASE_METHOD(PairRig, "Both nodes report one identity and the same port groups", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    ScsiLogin& far = login(two, 'a');
    const std::string page = near.send(vpd_page(0x83)).in;
    std::string expected = page;
    expected.replace(28, 4, hex("00000101")).replace(36, 4, hex("00000002"));
    expected.replace(page.find("test:node1"), 10, "test:node2");
    CHECK(far.send(vpd_page(0x83)).in == expected);

    for (const uint32_t owner : {1, 2}) {
        for (ScsiLogin* const host : {&near, &far})
            CHECK(host->send(port_groups()).in ==
                  hex("00000018 {:02x}030001 00000001 00000001 {:02x}030002 00000001 00000101", owner - 1,
                      2 - owner));
        hand_over(owner == 1 ? one : two);
        for (ScsiLogin* const host : {&near, &far}) {
            CHECK(host->attentions() == "6/2a06");
            CHECK(host->attentions(1).empty());
        }
    }
}

TEST_CASE_METHOD(PairRig, "An unavailable disk answers what Linux asks only once", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    cut();
    go_alone(one);
    ScsiLogin& far = fresh_login(two, 'a');
    CHECK(far.run(test_unit_ready()) == "2/040c");
    CHECK(far.run(write(0, filled('x'))) == "2/040c");
    CHECK(far.run(inquiry()) == "good");
    CHECK(far.run(report_luns()) == "good");
    CHECK(far.run(port_groups()) == "6/2900");
    CHECK(far.send(port_groups()).in == near.send(port_groups()).in);
    CHECK(far.run(mode_sense(0x08)) == "good");
    CHECK(far.run({.cdb = hex("25"), .in_bytes = 8}) == "good");
    CHECK(far.manage(Function::lun_reset).result == Result::rejected);
    CHECK(disk().requests.empty());
    rejoin(two);
    CHECK(far.attentions() == "6/2903");
}

TEST_CASE_METHOD(PairRig, "Held tasks can be aborted, and wait no longer than patience", "[pair]") {
    ScsiLogin& host = login(GENERATE(true, false) ? one : two, 'a');
    one.set_route(1, Route::hold);
    const ScsiCommand& aborted = host.send(write(0, filled('x')));
    const ScsiCommand& patient = host.send(read(0));
    CHECK(host.run(inquiry()) == "good");
    CHECK(host.manage(Function::query_task, aborted.tag).result == Result::succeeded);
    CHECK(host.manage(Function::abort_task, aborted.tag).answered);
    CHECK(aborted.outcome == "dropped");
    shard.advance(patience - millisecond);
    const ScsiCommand& lucky = host.send(read(0));
    CHECK(patient.outcome == "pending");
    shard.advance(millisecond);
    CHECK(patient.outcome == "2/040c");
    one.set_route(1, Route::local);
    shard.settle();
    CHECK(lucky.in == filled(0));
}

TEST_CASE_METHOD(PairRig, "Nothing starts or leaves while the lease has lapsed", "[pair]") {
    ScsiLogin& host = login(GENERATE(true, false) ? one : two, 'a');
    disk().hold();
    const ScsiCommand& started = host.send(read(0));
    const ScsiCommand& dormant = host.send(ordered(test_unit_ready()));
    one.lease.set(shard.now());
    const ScsiCommand& fresh = host.send(write(0, filled('x')));
    release_all();
    CHECK(started.outcome + dormant.outcome + fresh.outcome == "pendingpendingpending");
    CHECK(disk().requests.size() == 1);
    const bool renewed = GENERATE(true, false);
    if (renewed) one.lease.set(Lease::forever);
    shard.advance(2 * patience);
    for (const ScsiCommand* const command : {&started, &dormant, &fresh})
        CHECK(command->outcome == (renewed ? "good" : "2/040c"));
    CHECK(started.in.empty() == !renewed);
}

TEST_CASE_METHOD(PairRig, "Attentions, modes and a RESERVE outlast a handover and the owner", "[pair]") {
    ScsiLogin& holder = login(two, 'a');
    ScsiLogin& other = login(two, 'b');
    ScsiLogin& fresh = fresh_login(two, 'b', 1);
    REQUIRE(login(one, 'a').run(select_control(false, true)) == "good");
    CHECK(holder.attentions() == "6/2a01");
    REQUIRE(holder.run(reserve_6()) == "good");
    if (GENERATE(true, false)) {
        hand_over(one);
    } else {
        cut();
        go_alone(two);
    }
    CHECK(holder.attentions() == "6/2a06");
    CHECK(holder.run(write(0, filled('x'))) == "7/2702");
    CHECK(other.run(read(0)) == "conflict");
    CHECK(holder.run(release_6()) == "good");
    CHECK(other.attentions() == "6/2a06 6/2a01");
    CHECK(fresh.attentions() == "6/2900 6/2a06 6/2a01");
}

TEST_CASE_METHOD(PairRig, "A RESERVE through the old owner goes with the disk, and ends with its login",
                 "[pair]") {
    const bool known_late = GENERATE(true, false);
    add_host(one, 'd');
    if (!known_late) add_host(two, 'd');
    ScsiLogin& holder = login(one, 'd');
    ScsiLogin& other = login(two, 'b');
    REQUIRE(holder.run(reserve_6()) == "good");
    hand_over(one);
    CHECK(other.run(read(0)) == "conflict");
    if (known_late) add_host(two, 'd');
    CHECK(other.run(read(0)) == "conflict");
    CHECK(holder.attentions() == "6/2a06");
    CHECK(holder.run(read(0)) == "good");
    stall_link();
    holder.close();
    CHECK(!holder.closed);
    release_all();
    CHECK(holder.closed);
    CHECK(other.attentions() == "6/2a06");
    CHECK(other.run(read(0)) == "good");
}

TEST_CASE_METHOD(PairRig, "A node that joins learns the current modes", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    cut();
    go_alone(one);
    REQUIRE(near.run(select_control(false, true)) == "good");
    rejoin(two);
    two.server.replace_saved_state(1, {});
    cut();
    go_alone(two);
    CHECK(login(two, 'a').run(write(0, filled('x'))) == "7/2702");
}

TEST_CASE_METHOD(PairRig, "A status waits until the partner knows what it promises", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    stall_link();
    const ScsiCommand& command =
        near.send(GENERATE(select_control(true, false), reserve_6(), reserve_out(register_key, 0, 0, 1)));
    CHECK(command.outcome == "pending");
    std::string expected = "good";
    SECTION("It answers") { release_all(); }
    SECTION("This node goes on alone") {
        cut();
        CHECK(command.outcome == "pending");
        go_alone(one);
    }
    SECTION("The partner goes on alone") {
        one.lease.set(shard.now() + second);
        cut();
        shard.advance(2 * patience);
        expected = "2/040c";
    }
    CHECK(command.outcome == expected);
}

TEST_CASE_METHOD(PairRig, "A RESERVE through the partner holds until it is known who goes on", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    REQUIRE(login(two, 'b').run(reserve_6()) == "good");
    cut();
    const ScsiCommand& command = near.send(read(0));
    CHECK(command.outcome == "pending");
    go_alone(one);
    CHECK(command.outcome == "good");
}

TEST_CASE_METHOD(PairRig, "An attention whose report is lost with the link is reported again", "[pair]") {
    ScsiLogin& far = fresh_login(two, 'a');
    stall_link();
    const ScsiCommand& command = far.send(test_unit_ready());
    deliver_to(one);
    two.link.disconnect();
    two.on_disconnected();
    release_all();
    go_alone(two);
    CHECK(command.outcome == "6/2900");
    CHECK(far.attentions() == "6/2a06");
}

TEST_CASE_METHOD(PairRig, "A preemption or a reset waits for its victims at the partner", "[pair]") {
    ScsiLogin& victim = login(two, 'b');
    ScsiLogin& sender = login(GENERATE(true, false) ? one : two, 'a');
    REQUIRE(victim.run(reserve_out(register_key, 0, 0, 2)) == "good");
    REQUIRE(sender.run(reserve_out(register_key, 0, 0, 1)) == "good");
    ScsiCommand& stuck = victim.send(stalled_in_adapter(write(0, filled('x', 300))));
    std::function<bool()> answered;
    std::string attentions;
    if (GENERATE(true, false)) {
        answered = [&sent = sender.send(reserve_out(preempt_and_abort, write_exclusive, 1, 2))] {
            return sent.outcome == "good";
        };
        attentions = "6/2f00 6/2a05";
    } else {
        answered = [&sent = sender.manage(Function::lun_reset)] { return sent.answered; };
        attentions = "6/2903";
    }
    CHECK(!answered());
    if (GENERATE(true, false)) {
        release_all();
        CHECK(victim.attentions() == attentions);
    } else {
        shard.advance(6 * second);
        CHECK(victim.evicted);
    }
    CHECK(answered());
    CHECK(stuck.outcome == "dropped");
    CHECK(disk().requests.empty());
}

TEST_CASE_METHOD(PairRig, "A reset that crosses a handover is not undone by it", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    const bool whole_disk = GENERATE(true, false);
    REQUIRE(far.run(select_control(false, true)) == "good");
    REQUIRE(far.run(reserve_6()) == "good");
    stall_link();
    hand_over(one);
    const auto& reset = far.manage(whole_disk ? Function::lun_reset : Function::nexus_reset);
    deliver_to(two);
    release_all();
    CHECK(reset.answered);
    CHECK(login(one, 'b').run(write(0, filled('x'))) == (whole_disk ? "good" : "7/2702"));
}

TEST_CASE_METHOD(PairRig, "A registration on all ports covers the partner's", "[pair]") {
    ScsiLogin& near = login(one, 'a');
    ScsiLogin& far = login(two, 'a');
    ScsiLogin& other = login(two, 'b');
    REQUIRE(near.run(reserve_out(register_key, 0, 0, 1, 0x04)) == "good");
    REQUIRE(far.run(reserve_out(reserve, write_exclusive_registrants_only, 1)) == "good");
    const std::string status = near.send(reserve_in(3)).in;
    CHECK(far.send(reserve_in(3)).in == status);
    std::optional<bool> cleared;
    two.server.clear_reservations(1, [&](bool done) { cleared = done; });
    cut();
    CHECK(cleared == false);
    go_alone(two);
    CHECK(other.run(write(0, filled('x'))) == "conflict");
    far.attentions();
    CHECK(far.send(reserve_in(3)).in == status);
}

TEST_CASE_METHOD(PairRig, "Tasks keep their order through a bounce", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    stall_link();
    one.set_route(1, Route::hold);
    far.send(write(0, filled('x')));
    far.send(ordered(write(1, filled('x'))));
    deliver_to(one);
    far.send(ordered(write(2, filled('x'))));
    SECTION("The partner gets the disk back before the last arrives") {
        one.set_route(1, Route::partner);
        shard.settle();
        one.set_route(1, Route::local);
    }
    SECTION("They come home") {
        hand_over(one);
        deliver_to(two);
        far.send(test_unit_ready());
    }
    far.send(ordered(write(3, filled('x'))));
    release_all();
    shard.advance(second);
    // The first may have met the attention for the new owner.
    REQUIRE(disk().requests.size() >= 3);
    CHECK(std::ranges::is_sorted(disk().requests, {}, &OrderedDisk::Request::sector));
}

TEST_CASE_METHOD(PairRig, "A write that comes back has its data", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    stall_link();
    far.send(test_unit_ready());  // For the attention.
    const ScsiCommand& command = far.send(compare_and_write(0, filled(0), filled('x')));
    hand_over(one);
    release_all();
    CHECK(command.outcome == "good");
    CHECK(far.send(read(0)).in == filled('x'));
}

TEST_CASE_METHOD(PairRig, "A write that the link's loss cut off ends only once it cannot land", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    stall_link();
    far.send(test_unit_ready());
    const ScsiCommand& reading = far.send(read(0));
    const ScsiCommand& writing = far.send(write(1, filled('x')));
    const ScsiCommand& aborted = far.send(write(2, filled('x')));
    const auto& abort = far.manage(Function::abort_task, aborted.tag);
    two.on_disconnected();
    shard.settle();
    CHECK(reading.outcome + writing.outcome == "pendingpending");
    CHECK(!abort.answered);
    two.tolerant = true;
    cut();
    go_alone(two);
    CHECK(reading.outcome == "good");
    CHECK(writing.outcome == "b/0800");
    CHECK(abort.answered);
}

TEST_CASE_METHOD(PairRig, "A stalled host takes only its share of the buffers, however many logins it has",
                 "[pair]") {
    ScsiLogin& healthy = login(two, 'b');
    std::vector<ScsiLogin*> stalled_logins;
    for (uint64_t isid = 0; isid < 8; ++isid) stalled_logins.push_back(&login(two, 'a', isid));
    for (ScsiLogin* const host : stalled_logins)
        for (uint64_t i = 0; i < 16; ++i) host->send(stalled(on_lun(i % 2, write(0, filled('x', 128)))));
    CHECK(two.forward.leased_pages() == two.forward.capacity_pages() / 4);
    CHECK(healthy.run(write(0, filled('y', 2048))) == "good");
}

TEST_CASE_METHOD(PairRig, "A logout waits for a write that the partner may still run", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    disk().hold();
    far.send(write_same(0, 4096, filled('x')));
    two.on_disconnected();
    two.tolerant = true;
    far.close();
    CHECK(!far.closed);
    cut();
    go_alone(two);
    CHECK(far.closed);
}

TEST_CASE_METHOD(PairRig, "A reset that cannot have reached the owner is rejected", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    two.lease.set(shard.now() + second);
    cut();
    const auto& reset = far.manage(Function::lun_reset);
    shard.advance(patience);
    CHECK(reset.answered);
    CHECK(reset.result == Result::rejected);
}

TEST_CASE_METHOD(PairRig, "A sick disk leaves buffers for its host's others", "[pair]") {
    ScsiLogin& far = login(two, 'a');
    disk().hold();
    for (int i = 0; i < 64; ++i) far.send(read(0, 128));
    CHECK(far.run(on_lun(1, read(0, 128))) == "good");
}

TEST_CASE_METHOD(PairRig, "A handover waits for the disk, but not for long for a stalled host", "[pair]") {
    ScsiLogin& slow = login(GENERATE(true, false) ? one : two, 'a');
    ScsiLogin& healthy = login(one, 'b');
    slow.send(stalled(GENERATE(read(0), write(0, filled('x', 300)))));
    disk().hold();
    const ScsiCommand& running = healthy.send(write(0, filled('y')));
    hand_over(one);
    shard.advance(6 * second);
    CHECK(slow.evicted);
    CHECK(one.giving == 1);
    release_all();
    CHECK(running.outcome == "good");
    CHECK(two.routes[1] == Route::local);
}

TEST_CASE_METHOD(PairRig, "A copy needs one owner, and a handover waits for it", "[pair]") {
    ScsiLogin& host = login(GENERATE(true, false) ? one : two, 'a');
    REQUIRE(host.run(write(0, filled('x', 2))) == "good");
    const ScsiRequest copy =
        extended_copy({ScsiRig::uid_of(1), ScsiRig::uid_of(2)}, {{0, 1, 0, 0, 1}, {0, 1, 1, 1, 1}});
    disk().hold();
    const ScsiCommand& running = host.send(copy);
    hand_over(one, 2);
    CHECK(one.giving == 1);
    release_all();
    CHECK(running.outcome == "a/0d02");
    CHECK(host.run(copy) == "a/0d02");
    CHECK(disk(2).requests.size() == 1);
    hand_over(one, 1);
    host.attentions();
    CHECK(host.run(copy) == "good");
}

TEST_CASE_METHOD(PairRig, "A task reaches its own disk or none while configurations differ", "[pair]") {
    add_host(two, 'd');
    ScsiLogin& far = fresh_login(two, 'd');
    CHECK(far.run(read(0)) == "busy");
    one.server.set_host({.serial = ScsiRig::serial_of('d'), .ports = {ScsiRig::port_of('d')}});
    one.server.map(ScsiRig::serial_of('d'), 0, 2);
    CHECK(far.run(write(0, filled('x'))) == "busy");
    one.server.map(ScsiRig::serial_of('d'), 5, 1);
    CHECK(far.attentions() == "6/2900");
    CHECK(far.run(write(0, filled('x'))) == "good");
    CHECK(disk(2).requests.empty());

    add_disk(one, 3);
    one.server.map(1, 2, 3);
    ScsiLogin& near = login(one, 'a');
    near.attentions(2);
    REQUIRE(near.run(on_lun(2, select_control(false, true))) == "good");
    ScsiLogin& late = login(two, 'a');
    add_disk(two, 3);
    two.server.map(1, 2, 3);
    CHECK(late.attentions() == "6/3f0e");
    hand_over(one, 3);
    late.attentions(2);
    CHECK(late.run(on_lun(2, write(0, filled('x')))) == "7/2702");

    two.server.set_host({.serial = 1});
    shard.settle();
    CHECK(near.evicted);
}

}  // namespace
}  // namespace svc::test::requests
