#include "drivers/scsi/it_nexus.h"
#include "tests/unit/scsi/common.h"

namespace svc::test::requests {
namespace {

struct Hosts : ScsiRig {
    ScsiLogin& a = login('a');
    ScsiLogin& b = login('b');

    size_t changes() {
        return std::ranges::count_if(disk().requests, [](const OrderedDisk::Request& request) {
            return request.operation != Operation::read;
        });
    }
};

// Each leaves a command of host a's in one state, on LBA 0.
struct State {
    const char* name;
    ScsiCommand& (*enter)(Hosts&);
};

const auto states = std::to_array<State>({
    {"dormant",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         rig.a.send(with(TaskAttribute::ordered, read(9000)));
         return rig.a.send(write(0, filled('x')));
     }},
    {"waiting for its path's share of pages",
     [](Hosts& rig) -> ScsiCommand& {
         rig.a.send(stalled(read(9000, max_io_sectors)));
         return rig.a.send(write(0, filled('x', 64)));
     }},
    {"waiting for pages",
     [](Hosts& rig) -> ScsiCommand& {
         for (uint64_t isid = 1; isid <= 16; ++isid)
             rig.login('b', Hosts::iscsi_port, isid).send(stalled(write(9001, filled('y', max_io_sectors))));
         return rig.a.send(write(0, filled('x')));
     }},
    {"waiting for its data",
     [](Hosts& rig) -> ScsiCommand& { return rig.a.send(stalled(write(0, filled('x')))); }},
    {"waiting for its second piece",
     [](Hosts& rig) -> ScsiCommand& {
         return rig.a.send(stalled(write(0, filled('x', 2 * max_io_sectors)), 1));
     }},
    {"waiting for its parameters",
     [](Hosts& rig) -> ScsiCommand& {
         return rig.a.send(stalled(unmap({{0, 8}})));
     }},
    {"sending data",
     [](Hosts& rig) -> ScsiCommand& { return rig.a.send(stalled(read(0, 2 * max_io_sectors))); }},
    {"waiting for another's lock",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         rig.b.send(compare_and_write(0, filled('?'), filled('y')));
         return rig.a.send(write(0, filled('x')));
     }},
    {"holding a lock",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         return rig.a.send(compare_and_write(0, filled(0), filled('x')));
     }},
    {"reading from the disk",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         return rig.a.send(read(0));
     }},
    {"writing to the disk",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         return rig.a.send(write(0, filled('x', 2 * max_io_sectors)));
     }},
    {"copying",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         return rig.a.send(extended_copy({Hosts::uid_of(1)}, {{0, 0, 100, 0, 8}}));
     }},
    {"flushing",
     [](Hosts& rig) -> ScsiCommand& {
         rig.disk().hold();
         return rig.a.send(synchronize_cache());
     }},
    {"waiting for its turn",
     [](Hosts& rig) -> ScsiCommand& {
         rig.store.hold();
         rig.b.send(reserve_out(register_key, 0, 0, 0xb));
         return rig.a.send(reserve_out(register_key, 0, 0, 0xa));
     }},
});

TEST_CASE("An aborted command moves no more data, sends no status and lands before any newer write") {
    const State& state = states[GENERATE(range(size_t{0}, states.size()))];
    const std::optional<Function> function =
        GENERATE(as<std::optional<Function>>(), Function::abort_task, Function::abort_task_set,
                 Function::clear_task_set, Function::lun_reset, Function::nexus_reset,
                 Function::target_warm_reset, Function::target_cold_reset, std::nullopt);
    CAPTURE(state.name, function ? static_cast<int>(*function) : -1);
    Hosts rig;
    const ScsiCommand& victim = state.enter(rig);
    REQUIRE(victim.outcome == "pending");
    const size_t moved = victim.received_bytes + victim.in.size();
    const size_t changes = rig.changes();

    // Neither the disk nor the victim's host has gone on: no abort waits for them.
    if (function) {
        const auto& request = rig.a.manage(*function, victim.tag);
        CHECK(request.result == Result::complete);
        CHECK((!request.answered || victim.retired));
    } else {
        rig.a.close();
        CHECK(rig.a.closed);
    }
    CHECK(victim.outcome == "dropped");
    CHECK(victim.retired);
    CHECK(rig.changes() == changes);

    const ScsiCommand& newer = rig.login('c').send(write(0, filled('n')));
    rig.release_all();
    CHECK(std::ranges::all_of(rig.a.managements, &ScsiLogin::Management::answered));
    CHECK(victim.received_bytes + victim.in.size() == moved);
    CHECK(newer.outcome == "good");
    CHECK(rig.stored(0) == filled('n'));
    CHECK(rig.stored(max_io_sectors) == filled(0));
    for (const scsi::Registrant& registrant : rig.server.reservations(1).registrants)
        CHECK(registrant.key != 0xa);
}

TEST_CASE_METHOD(Hosts, "No abort waits for a disk that does not answer") {
    disk().hold();
    a.send(write(0, filled('x')));
    b.send(read(0));
    CHECK(a.manage(GENERATE(Function::abort_task_set, Function::lun_reset)).answered);
    CHECK(buffers.leased_pages() == 2);  // The disk may still touch them.
}

TEST_CASE_METHOD(Hosts, "An abort is answered only once the adapter has let go of the pages") {
    ScsiCommand& victim = a.send(stalled_in_adapter(write(0, filled('x'))));
    const auto& abort = a.manage(Function::abort_task, victim.tag);
    CHECK_FALSE(abort.answered);
    CHECK(buffers.leased_pages() == 1);
    release_all();
    CHECK(abort.answered);
    CHECK(victim.outcome == "dropped");
    CHECK(changes() == 0);
}

TEST_CASE_METHOD(Hosts, "An abort that comes too late is answered after the status") {
    ScsiCommand& victim = a.send(stalled(read(0)));
    const auto& abort = a.manage(Function::abort_task, victim.tag);
    CHECK_FALSE(abort.answered);
    release_all();
    CHECK(victim.outcome == "good");
    CHECK((abort.answered && abort.result == Result::no_such_task));
}

TEST_CASE_METHOD(Hosts, "Nothing that an aborted command stores takes effect after the abort's answer") {
    const bool protects = GENERATE(false, true);
    store.hold();
    const ScsiCommand& victim =
        a.send(protects ? select_control(false, true, true) : reserve_out(register_key, 0, 0, 0xa));
    const auto& abort = a.manage(Function::abort_task, victim.tag);
    CHECK_FALSE(abort.answered);
    release_all();
    CHECK(abort.answered);
    CHECK(victim.outcome == "dropped");
    CHECK(server.reservations(1).registrants.size() == (protects ? 0 : 1));
    CHECK(a.run(write(0, filled('x'))) == (protects ? "7/2702" : "good"));
    CHECK(a.run(reserve_out(register_and_ignore, 0, 0, 0xaa)) == "good");
}

TEST_CASE_METHOD(Hosts, "Each function reaches as far as it should, and no further") {
    struct Reach {
        Function function;
        std::string
            dropped;  // Of: 1 the victim, 2 its task set, 3 a's other LUN, 4 and 5 b's on those disks.
        std::string own_attention, others_attention;
    };
    const Reach reach = GENERATE(values<Reach>({
        {Function::abort_task, "1", "", ""},
        {Function::abort_task_set, "12", "", ""},
        {Function::clear_task_set, "12", "", ""},
        {Function::lun_reset, "124", "6/2903", "6/2903"},
        {Function::nexus_reset, "123", "6/2907", ""},
        {Function::target_warm_reset, "12345", "6/2900", "6/2900"},
    }));
    add_disk(2);
    add_disk(3);
    server.map(1, 1, 2);
    server.map(2, 1, 2);
    server.map(2, 2, 3);  // Host a cannot see this one.
    for (ScsiLogin* host : {&a, &b})
        for (uint64_t lun = 0; lun < 3; ++lun) host->attentions(lun);
    const ScsiRequest slow = stalled(write(0, filled('x')));
    const std::array tasks{&a.send(slow),
                           &a.send(slow),
                           &a.send(on_lun(1, slow)),
                           &b.send(slow),
                           &b.send(on_lun(1, slow)),
                           &b.send(on_lun(2, slow))};
    CHECK(a.manage(reach.function, tasks[0]->tag).answered);
    std::string dropped;
    for (size_t i = 0; i < tasks.size(); ++i)
        if (tasks[i]->outcome == "dropped") dropped += std::to_string(i + 1);
    CHECK(dropped == reach.dropped);
    CHECK(a.attentions() == reach.own_attention);
    CHECK(b.attentions() == reach.others_attention);
    CHECK(b.attentions(2).empty());
}

TEST_CASE_METHOD(Hosts, "Queries tell of tasks and attentions, and disturb neither") {
    const ScsiCommand& task = a.send(stalled(write(0, filled('x'))));
    CHECK(a.manage(Function::query_task, task.tag).result == Result::succeeded);
    CHECK(a.manage(Function::query_task, task.tag + 1).result == Result::complete);
    CHECK(a.manage(Function::query_task_set).result == Result::succeeded);
    CHECK(b.manage(Function::query_task_set).result == Result::complete);
    CHECK(a.manage(Function::query_async_event).result == Result::complete);
    server.disk_resized(1);
    CHECK(a.manage(Function::query_async_event).result == Result::succeeded);
    CHECK(a.attentions() == "6/2a09");
    CHECK(a.manage(Function::clear_aca).result == Result::rejected);
    CHECK(a.manage(Function::lun_reset, 0, 7).result == Result::no_such_lun);
    release_all();
    CHECK(task.outcome == "good");
}

TEST_CASE_METHOD(Hosts, "A host that holds up another's reset loses its login") {
    b.send(GENERATE(stalled_in_adapter(write(0, filled('x'))), stalled(read(0))));
    const auto& reset = a.manage(Function::lun_reset);
    shard.advance(scsi::max_stall - millisecond);
    CHECK_FALSE((reset.answered || b.evicted));
    shard.advance(2 * millisecond);
    CHECK((reset.answered && b.evicted && !a.evicted));
    CHECK(changes() == 0);
}

TEST_CASE_METHOD(Hosts, "An ordered command runs after all older ones and before all newer ones") {
    ScsiCommand& older = a.send(stalled(write(0, filled('1'))));
    ScsiCommand& ordered = a.send(stalled(with(TaskAttribute::ordered, write(0, filled('2')))));
    const ScsiCommand& newer = a.send(read(0));
    CHECK(b.run(read(0)) == "good");  // Each nexus has a task set of its own.
    CHECK(a.run(with(TaskAttribute::head_of_queue, read(0))) == "good");
    CHECK(ordered.received_bytes == 0);
    older.unstall();
    shard.settle();
    CHECK(newer.outcome == "pending");
    ordered.unstall();
    shard.settle();
    CHECK(newer.in == filled('2'));
}

TEST_CASE_METHOD(Hosts, "Simple commands pass each other, but not an older head of queue") {
    a.send(stalled(write(0, filled('1'))));
    CHECK(a.run(read(8)) == "good");
    const ScsiCommand& head = a.send(stalled(with(TaskAttribute::head_of_queue, write(8, filled('2')))));
    const ScsiCommand& behind = a.send(read(8));
    CHECK(behind.outcome == "pending");
    a.manage(Function::abort_task, head.tag);
    CHECK(behind.in == filled(0));
}

TEST_CASE_METHOD(Hosts, "There is no ACA") {
    CHECK(a.run(with(TaskAttribute::aca, test_unit_ready())) == "5/4900");
    CHECK(a.run({hex("00 00000000 04")}) == "5/2400");
}

TEST_CASE_METHOD(Hosts, "A host that floods or stalls leaves room for others") {
    while (a.submit(stalled(write(0, filled('x', 8)))).outcome == "pending")
        REQUIRE(a.commands.size() < 8192);
    CHECK(a.commands.back().outcome == "full");
    CHECK(b.run(write(0, numbered(2 * max_io_sectors))) == "good");
    CHECK(b.run(inquiry()) == "good");
}

TEST_CASE_METHOD(Hosts, "Disks that do not answer leave a host its other disks") {
    for (uint32_t lun = 1; lun <= 2; ++lun) {
        add_disk(lun + 1).hold();
        server.map(1, lun, lun + 1);
        a.attentions(lun);
        a.send(on_lun(lun, write(1, filled('x', max_io_sectors))));
    }
    const ScsiCommand& healthy = a.send(write(0, filled('x')));
    shard.advance(2 * scsi::slow_disk_time);
    CHECK(healthy.outcome == "good");
}

TEST_CASE("Taking a disk away ends its commands in every state, and waits for the disk") {
    const State& state = states[GENERATE(range(size_t{0}, states.size()))];
    CAPTURE(state.name);
    Hosts rig;
    const ScsiCommand& victim = state.enter(rig);
    const size_t changes = rig.changes();
    const bool& removed = rig.remove_disk(1);
    CHECK_FALSE(removed);
    rig.release_all();
    CHECK(removed);
    CHECK(victim.outcome == "5/2500");
    CHECK(rig.changes() == changes);
}

TEST_CASE_METHOD(Hosts, "A removed host loses its tasks and its login, and cannot come back") {
    const ScsiCommand& task = a.send(stalled(write(0, filled('x'))));
    bool done = false;
    server.remove_host(1, [&done] { done = true; });
    CHECK_FALSE(done);
    shard.settle();
    CHECK((done && a.evicted && a.closed));
    CHECK(task.outcome == "dropped");
    const scsi::InitiatorPort initiator{scsi::Protocol::iscsi, port_of('a').name};
    CHECK_FALSE(server.recognize(initiator, "here"));
    CHECK(server.open_nexus(initiator, port(iscsi_port), {}) == nullptr);
    CHECK(server.candidates().at(0).port == port_of('a'));
}

}  // namespace
}  // namespace svc::test::requests
