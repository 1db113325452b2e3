// Errors, failover, fencing and identity, on fake paths.
#include <catch2/catch.hpp>

#include "core/error.h"
#include "drivers/backend/events.h"
#include "tests/unit/backend/fake_array.h"
#include "tests/unit/backend/loads.h"

namespace svc::backend::test {
namespace {

using Catch::Contains;

struct TwoPaths : Rig {
    using Rig::Rig;

    Mdisk& start_and_take(MdiskMode mode = MdiskMode::managed) {
        start();
        Mdisk& mdisk = take(1, mode);
        mdisk.tune({.balancer = Balancer::round_robin});
        return mdisk;
    }

    bool progresses(VerifiedLoad& load, Nanos limit, uint64_t requests = 50) {
        const uint64_t goal = load.completed + requests;
        return shard.run_until([&] { return load.completed >= goal; }, limit);
    }

    void finish(VerifiedLoad& load) {
        load.stop();
        REQUIRE(shard.run_until([&] { return load.stopped(); }));
        CHECK(load.errors == 0);
        CHECK(load.wrong_sectors == 0);
    }

    FakeDisk& disk = add_disk();
    // Slow, so that long waits cost few requests.
    FakePort& left = connect(disk, add_cable(1));
    FakePort& right = connect(disk, add_cable(1));
};

}  // namespace

TEST_CASE("No request fails and no data is lost, whatever happens while a path is left") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 24U));
    CAPTURE(seed);
    TwoPaths rig(seed);
    auto& dice = rig.shard.dice;
    rig.timeouts = {.io = second, .no_path = 30 * second, .probe = 200 * millisecond};
    rig.connect(rig.disk, rig.add_cable(1));
    FakeDisk& stranger = rig.add_disk(dice.one_in(2) ? rig.disk.wwid : "");
    const uint32_t block = dice.one_in(2) ? page_sectors : 1;
    rig.disk.limits = {block, 8 * (1 + dice.below(8)), 8 * dice.below(3), 8 * dice.below(3)};
    rig.disk.has_preempt_and_abort = dice.one_in(2);
    Mdisk& mdisk = rig.start_and_take(dice.one_in(2) ? MdiskMode::managed : MdiskMode::image);
    const bool refuses_zeroing = dice.one_in(3);
    rig.disk.fault = [&](const Command& command) {
        if (refuses_zeroing && !command.has_data()) return Outcome{Severity::unsupported};
        if (!dice.one_in(30)) return Outcome{};
        return Outcome{std::array{Severity::busy, Severity::queue_full, Severity::attention}[dice.below(3)]};
    };

    VerifiedLoad load(mdisk, seed);
    for (int step = 0; step < 20; ++step) {
        FakePort& port = rig.ports[dice.below(3)];
        switch (dice.below(5)) {
            case 0: port.cable->cut(); break;
            case 1: port.cable->state = FakeCable::State::stalled; break;
            case 2:
                // Only while another path is there to tell an image from its twin.
                if (&port == &rig.left || mdisk.status().active_paths < 3) break;
                port.cable->cut();
                port.disk = &stranger;
                port.cable->mend();
                rig.shard.advance(second);
                port.cable->cut();
                port.disk = &rig.disk;
                break;
            case 3:
                mdisk.tune({dice.one_in(2) ? Balancer::dynamic : Balancer::round_robin, dice.one_in(2),
                            1 + static_cast<uint32_t>(dice.below(8)), static_cast<uint32_t>(dice.below(17)),
                            static_cast<int32_t>(dice.below(4)) - 1});
                break;
            default: break;
        }
        rig.shard.advance(static_cast<Nanos>(dice.below(dice.one_in(2) ? 2 * second : 10 * millisecond)));
        for (FakeCable& cable : rig.cables)
            if (dice.one_in(2)) cable.mend();
    }
    for (FakeCable& cable : rig.cables) cable.mend();
    CHECK(rig.progresses(load, 60 * second, 300));
    rig.finish(load);
    CHECK(stranger.medium.written.empty());
    CHECK(rig.shard.run_until([&] { return mdisk.status().active_paths == 3 && rig.disk.keys.size() == 3; }));
}

TEST_CASE("By default a cut cable pauses I/O for under 1 s, and a silent one for under 20 s") {
    TwoPaths rig;
    VerifiedLoad load(rig.start_and_take(), 1);
    REQUIRE(rig.progresses(load, second));
    rig.left.cable->cut();
    CHECK(rig.progresses(load, second, 20));
    CHECK(rig.registry->mdisk(1).status().state == MdiskState::degraded);
    CHECK(rig.shard.recorded.is_raised(events::path_down));
    rig.left.cable->mend();
    CHECK(rig.reaches(rig.left, "active"));
    CHECK_FALSE(rig.shard.recorded.is_raised(events::path_down));
    rig.right.cable->state = FakeCable::State::stalled;
    CHECK(rig.progresses(load, 12 * second));
    rig.right.cable->mend();
    CHECK(rig.reaches(rig.right, "active"));
    rig.finish(load);
}

TEST_CASE("A write that is stuck in a cable cannot land on newer data, unless the disk has no reservations") {
    TwoPaths rig;
    rig.disk.has_reservations = GENERATE(true, false);
    rig.disk.has_preempt_and_abort = GENERATE(true, false);
    const bool restart = GENERATE(false, true);
    rig.right.access = Access::non_optimized;
    rig.start_and_take();
    rig.left.cable->state = FakeCable::State::stalled;
    Request old(rig.registry->mdisk(1), Operation::write, first_free_sector, 1);
    if (restart) {
        rig.stop();
        rig.start();
    }
    CHECK(old.wait(rig.shard) == (restart ? Status::offline : Status::ok));
    Mdisk& mdisk = rig.registry->mdisk(1);
    REQUIRE(Request(mdisk, Operation::write, first_free_sector, 2).wait(rig.shard) == Status::ok);
    REQUIRE(rig.left.cable->stuck_writes.size() == 1);
    rig.left.cable->mend();
    CHECK(rig.disk.medium.read(first_free_sector)[0] == std::byte(rig.disk.has_reservations ? 2 : 1));
    CHECK(mdisk.status().fencing == (rig.disk.has_reservations ? "reservation" : "none"));
    CHECK(rig.disk.resets == (rig.disk.has_reservations && rig.disk.has_preempt_and_abort ? 0 : 1));
}

TEST_CASE("What was written but never answered is flushed before anything is read") {
    TwoPaths rig;
    rig.right.access = Access::non_optimized;
    rig.start_and_take(MdiskMode::image);
    CHECK(std::exchange(rig.disk.flushes, 0) == 1);
    const auto [fault, flushes] =
        GENERATE(table<Severity, uint32_t>({{Severity::ok, 1}, {Severity::lost, 1}, {Severity::medium, 0}}));
    rig.disk.flush_faults = {Outcome{fault}};
    Request old(rig.registry->mdisk(1), Operation::write, 8);
    rig.shard.settle();
    rig.left.cable->cut();
    if (GENERATE(false, true)) {
        rig.registry->mdisk(1).multipath.shut_down();
        rig.left.cable->state = rig.right.cable->state = FakeCable::State::cut;
        rig.stop();
        rig.right.cable->mend();
        rig.start();
        REQUIRE(rig.shard.run_until([&] { return rig.registry->mdisk(1).online(); }));
    }
    rig.disk.fault = [&, flushes = flushes](const Command& command) {
        CHECK((command.sector == 0 || rig.disk.flushes == flushes));
        return Outcome{};
    };
    CHECK(Request(rig.registry->mdisk(1), Operation::read, 16).wait(rig.shard) == Status::ok);
    old.wait(rig.shard);
    CHECK(rig.shard.recorded.is_raised(events::disk_error) == (fault == Severity::medium));
}

TEST_CASE("Stalled mdisks that hold every shared command and bounce buffer do not stop another") {
    Rig rig;
    rig.timeouts.io = 100 * second;
    FakeCable& silent = rig.add_cable();
    constexpr uint64_t stalled = 17;
    for (uint64_t i = 0; i <= stalled; ++i)
        rig.connect(rig.add_disk(), i < stalled ? silent : rig.add_cable()).disk->limits.block_sectors =
            page_sectors;
    rig.start();
    for (uint64_t serial = 1; serial <= stalled + 1; ++serial)
        rig.take(serial).tune({.merge = false, .queue_depth = max_queue_depth});
    silent.state = FakeCable::State::stalled;
    std::deque<Request> stuck;
    for (uint64_t serial = 1; serial <= stalled; ++serial)
        for (uint64_t i = 0; i < max_queue_depth; ++i)
            stuck.emplace_back(rig.registry->mdisk(serial), Operation::read,
                               first_free_sector + (i < 8 ? 1 : 0));
    rig.shard.advance(second);
    VerifiedLoad load(rig.registry->mdisk(stalled + 1), 1);
    CHECK(rig.shard.run_until([&] { return load.completed > 200; }, 10 * second));
    rig.stop();
    CHECK(load.wrong_sectors == 0);
}

TEST_CASE("With no path left requests queue, then fail, and the mdisk returns by itself") {
    TwoPaths rig;
    rig.connect(rig.add_disk(), rig.add_cable(1));
    Mdisk& mdisk = rig.start_and_take();
    VerifiedLoad elsewhere(rig.take(2), 1, 1);
    Request sent(mdisk, Operation::write, first_free_sector);
    rig.shard.settle();
    rig.left.cable->cut();
    rig.right.cable->cut();
    Request queued(mdisk, Operation::read, first_free_sector + 8);
    CHECK(rig.progresses(elsewhere, second));
    rig.finish(elsewhere);
    rig.shard.advance(28 * second);
    CHECK((mdisk.online() && !sent.finished && !queued.finished));
    rig.shard.advance(2 * second);
    CHECK((!mdisk.online() && sent.status == Status::offline && queued.status == Status::offline));
    CHECK(Request(mdisk, Operation::read, 0).wait(rig.shard) == Status::offline);
    CHECK(rig.shard.recorded.is_raised(events::mdisk_offline));
    rig.right.cable->mend();
    CHECK(rig.shard.run_until([&] { return mdisk.online(); }, second));
    CHECK_FALSE(rig.shard.recorded.is_raised(events::mdisk_offline));
    CHECK(Request(mdisk, Operation::write, first_free_sector).wait(rig.shard) == Status::ok);
}

TEST_CASE("The disk's own errors reach only the request that met them, and fail no path") {
    const auto [severity, status] =
        GENERATE(table<Severity, Status>({{Severity::medium, Status::medium_error},
                                          {Severity::no_space, Status::no_space},
                                          {Severity::hardware, Status::failed},
                                          {Severity::busy, Status::failed}}));
    TwoPaths rig;
    Mdisk& mdisk = rig.start_and_take();
    rig.disk.fault = [severity = severity](const Command& command) {
        return command.sector <= 3008 && command.end() > 3008 ? Outcome{severity} : Outcome{};
    };
    Request before(mdisk, Operation::read, 3000);
    Request bad(mdisk, Operation::read, 3008);
    Request after(mdisk, Operation::read, 3016);
    CHECK(bad.wait(rig.shard) == status);
    CHECK((before.wait(rig.shard) == Status::ok && after.wait(rig.shard) == Status::ok));
    CHECK(rig.shard.recorded.is_raised(events::disk_error));
    CHECK_FALSE(rig.shard.recorded.is_raised(events::path_changed));
}

TEST_CASE("A bad first sector does not keep an image offline") {
    TwoPaths rig;
    rig.start_and_take(MdiskMode::image);
    rig.stop();
    rig.disk.fault = [](const Command& command) {
        return Outcome{command.sector == 0 ? Severity::medium : Severity::ok};
    };
    rig.start();
    Mdisk& mdisk = rig.registry->mdisk(1);
    CHECK(Request(mdisk, Operation::read, 0).wait(rig.shard) == Status::medium_error);
    CHECK(Request(mdisk, Operation::read, 8).wait(rig.shard) == Status::ok);
    CHECK(mdisk.status().active_paths == 2);
}

TEST_CASE("TASK SET FULL lowers the depth to what the array takes") {
    TwoPaths rig;
    Mdisk& mdisk = rig.start_and_take();
    uint64_t refused = 0;
    rig.disk.fault = [&](const Command&) {
        refused += rig.disk.in_flight > 6;
        return rig.disk.in_flight > 6 ? Outcome{Severity::queue_full} : Outcome{};
    };
    Flood flood(rig.shard, mdisk, {.kib = 1, .sectors = 8192});
    rig.shard.advance(second);
    CHECK(refused < rig.disk.commands / 4);
}

TEST_CASE("Only the best ALUA group is used, with failover and failback") {
    TwoPaths rig;
    rig.right.access = Access::non_optimized;
    VerifiedLoad load(rig.start_and_take(), 1);
    const auto only_carrier_is = [&](FakePort& busy, FakePort& idle) {
        rig.shard.advance(3 * second);
        busy.commands = idle.commands = 0;
        return rig.progresses(load, second) && busy.commands > 0 && idle.commands == 0;
    };
    CHECK(only_carrier_is(rig.left, rig.right));
    rig.left.access = Access::standby;
    CHECK(only_carrier_is(rig.right, rig.left));
    CHECK(rig.state_of(rig.left) == "standby");
    rig.left.access = Access::optimized;
    CHECK(only_carrier_is(rig.left, rig.right));
    rig.finish(load);
}

TEST_CASE("A flapping path is held out, but not when it is the last") {
    TwoPaths rig;
    rig.start_and_take();
    for (int flap = 0; flap < 4; ++flap) {
        REQUIRE(rig.reaches(rig.left, "active"));
        rig.left.cable->cut();
        rig.left.cable->mend();
    }
    REQUIRE(rig.reaches(rig.left, "held"));
    CHECK_FALSE(rig.reaches(rig.left, "active"));
    rig.right.cable->cut();
    CHECK(rig.reaches(rig.left, "active", second));
}

TEST_CASE("Two disks with one WWID never become one mdisk, in whichever order they answer") {
    Rig rig;
    const MdiskMode mode = GENERATE(MdiskMode::managed, MdiskMode::image);
    FakePort& real = rig.connect(rig.add_disk("naa.1"), rig.add_cable());
    FakePort& twin = rig.connect(rig.add_disk("naa.1"), rig.add_cable());
    rig.start();
    REQUIRE(rig.records.size() == 1);
    CHECK(rig.take(1, mode).status().active_paths == 1);
    rig.detect();
    REQUIRE(rig.records.size() == 2);
    rig.stop();

    real.cable->cut();
    real.disk->keys.clear();
    rig.start();
    rig.shard.advance(10 * second);
    CHECK_FALSE(rig.registry->mdisk(1).online());
    CHECK(rig.registry->mdisk(2).online());
    real.cable->mend();
    CHECK(rig.reaches(real, "active"));
    CHECK(rig.registry->mdisk(1).status().paths.size() == 1);
    CHECK((twin.disk->medium.written.empty() && twin.disk->keys.empty()));
}

TEST_CASE("A twin without reservations does not join a disk that has them") {
    TwoPaths rig;
    rig.right.disk = &rig.add_disk(rig.disk.wwid);
    rig.right.disk->has_reservations = false;
    CHECK(rig.start_and_take(MdiskMode::image).status().active_paths == 1);
}

TEST_CASE("An unmanaged disk is never written or reserved, and an image is handed back as it was") {
    TwoPaths rig;
    rig.start();
    CHECK(Request(rig.registry->mdisk(1), Operation::write, 0).wait(rig.shard) == Status::failed);
    CHECK(rig.run(rig.registry->sample(1)).size() == 1);
    CHECK(rig.disk.keys.empty());
    CHECK(rig.take(1, MdiskMode::image).status().active_paths == 2);
    CHECK((rig.disk.reserved && rig.disk.keys.size() == 2));
    CHECK(rig.run(rig.registry->release(1)).mode == MdiskMode::unmanaged);
    rig.shard.advance(10 * second);
    CHECK((!rig.disk.reserved && rig.disk.keys.empty() && rig.disk.medium.written.empty() &&
           rig.disk.resets == 0));
    CHECK(rig.registry->mdisk(1).status().active_paths == 2);
    CHECK_FALSE(rig.shard.recorded.is_raised(events::path_changed));
}

TEST_CASE("A disk that cannot be labelled stays unmanaged and unreserved") {
    TwoPaths rig;
    rig.start();
    rig.disk.fault = [](const Command& command) {
        return Outcome{command.changes_disk() ? Severity::failed : Severity::ok};
    };
    CHECK_THROWS_WITH(rig.take(1), Contains("label"));
    CHECK((rig.registry->mdisk(1).record.mode == MdiskMode::unmanaged && rig.disk.keys.empty()));
    rig.disk.fault = nullptr;
    CHECK(rig.take(1).status().active_paths == 2);
}

TEST_CASE("A scan does not wait for a silent path, and passes over our own vdisks") {
    TwoPaths rig;
    rig.start_and_take();
    rig.left.cable->state = FakeCable::State::stalled;
    rig.connect(rig.add_disk(), *rig.right.cable);
    rig.connect(rig.add_disk(), *rig.right.cable).disk->is_vdisk = true;
    const Nanos start = rig.shard.now();
    rig.detect();
    CHECK(rig.shard.now() - start < 100 * millisecond);
    CHECK(rig.records.size() == 2);
    CHECK(rig.registry->mdisk(2).online());
}

TEST_CASE("A scan gives up on a path that has just gone silent, however restless other paths are") {
    TwoPaths rig;
    rig.timeouts = {.io = 100 * second, .probe = 10 * millisecond};
    rig.start();
    rig.left.cable->state = FakeCable::State::stalled;
    rig.connect(rig.add_disk(), *rig.right.cable);
    const Nanos start = rig.shard.now();
    rig.detect();
    CHECK(rig.shard.now() - start < 2 * second);
}

TEST_CASE("There may be 4,096 mdisks, and 16 paths to one") {
    Rig rig;
    FakeCable& cable = rig.add_cable(100'000);
    for (uint32_t i = 0; i < max_mdisks; ++i) rig.connect(rig.add_disk(), cable);
    for (uint32_t i = 0; i < max_paths; ++i) rig.connect(rig.disks[0], cable);
    rig.start();
    CHECK(rig.records.size() == max_mdisks);
    CHECK(rig.take(1).status().active_paths == max_paths);
    CHECK_THROWS_WITH(rig.registry->add({.serial = 9999}), Contains("4096"));
}

}  // namespace svc::backend::test
