// What each layer promises, one case at a time. The simulator mixes them.
#include "tests/unit/vdisk/estate_rig.h"
#include "vdisk/events.h"

namespace svc::vdisk {
namespace {

using Phase = FlashPlan::Phase;
constexpr uint32_t fast = max_rate;

TEST_CASE_METHOD(EstateRig, "A thin vdisk of 256 TiB takes space only for what is not zeros", "[thin]") {
    constexpr uint64_t size = uint64_t{1} << 39;
    const uint64_t disk = make(size, {{.pool = 1, .thin = thin}});
    REQUIRE(write(disk, size - 3, 3, 1) == Status::ok);
    REQUIRE(write(disk, 0, 4 * grain, 0) == Status::ok);
    cut_power();
    CHECK(shows(disk, size - grain, grain - 3, 0));
    CHECK(shows(disk, size - 3, 3, 1));
    CHECK(used_grains(disk) == 1);
    REQUIRE(ask(disk, Operation::query, 0, size) == Status::ok);
    CHECK((!asked.mapped && asked.sectors == size - grain));
    REQUIRE(write(disk, size - grain, grain, 0) == Status::ok);
    CHECK(used_grains(disk) == 0);
}

TEST_CASE_METHOD(EstateRig, "In a full pool only new space fails, and an unmap elsewhere cures it",
                 "[thin]") {
    const uint64_t hog = make(64 * extent, {{.pool = 1, .thin = thin}});
    const uint64_t other = make(64 * extent, {{.pool = 1, .thin = thin}});
    uint64_t end = 0;
    while (write(hog, end, grain, static_cast<uint8_t>(end / grain | 1)) == Status::ok) end += grain;
    CHECK(end == 31 * 15 * grain);
    CHECK(shard.recorded.is_raised(thin_full));
    CHECK(write(hog, 0, 8, 2) == Status::ok);
    CHECK(write(hog, end, 8, 0) == Status::ok);
    REQUIRE(write(other, 0, 15 * grain, 3) == Status::ok);
    CHECK(ask(other, Operation::reserve, 20 * grain, 8) == Status::no_space);

    // The grains that stay are in the last extents, so they must move.
    REQUIRE(ask(hog, Operation::unmap, 0, end - 20 * grain) == Status::ok);
    await([&] { return used_extents(1) == 3; });
    CHECK(write(other, 20 * grain, 8, 4) == Status::ok);
    cut_power();
    for (uint64_t sector = end - 20 * grain; sector < end; sector += grain)
        CHECK(shows(hog, sector, grain, static_cast<uint8_t>(sector / grain | 1)));
    CHECK(shows(hog, 0, grain, 0));
}

TEST_CASE_METHOD(EstateRig, "Promised space goes to no other write until a flush", "[thin]") {
    const uint64_t disk = make(8 * extent, {{.pool = 1, .thin = {.grain_sectors = grain}}});
    REQUIRE(ask(disk, Operation::reserve, 0, 15 * grain) == Status::ok);
    CHECK(estate->device(disk).reserve(20 * grain, 8, {}) == Reserved::must_wait);
    CHECK(write(disk, 20 * grain, 8, 1) == Status::no_space);
    CHECK(write(disk, 0, 14 * grain, 1) == Status::ok);
    REQUIRE(ask(disk, Operation::flush, 0, 0) == Status::ok);
    CHECK(write(disk, 20 * grain, 8, 1) == Status::ok);
}

TEST_CASE_METHOD(EstateRig, "A write that outruns management is told that space is on its way", "[thin]") {
    const uint64_t disk = make(8 * extent, {{.pool = 1, .thin = thin}});
    is_managed = false;
    CHECK(write(disk, 0, 16 * grain, 1) == Status::space_pending);
    is_managed = true;
    CHECK(write(disk, 0, 16 * grain, 1) == Status::ok);
}

TEST_CASE_METHOD(EstateRig, "A thin map page is mended from its twin, and never used if both are damaged",
                 "[thin]") {
    const uint64_t disk = make(8 * extent, {{.pool = 1, .thin = thin}});
    REQUIRE(write(disk, 0, 8, 1) == Status::ok);
    const StripedRun::Member first = plan(disk).copies[0].placement.extents[0].members[0];
    const auto damage = [&](uint64_t copy) {
        media.at(first.mdisk)
            ->written.at(layout.data_sector + first.first * extent + copy * page_sectors)[56] ^= std::byte{2};
    };
    damage(0);
    cut_power();
    CHECK(shows(disk, 0, 8, 1));
    CHECK(shard.recorded.is_raised(map_repaired));
    damage(0);
    damage(1);
    cut_power();
    CHECK(test::read(shard, estate->device(disk), 0, 8).empty());
    CHECK(shard.recorded.is_raised(map_unreadable));
}

TEST_CASE_METHOD(EstateRig, "Marks from a newer version keep a vdisk offline", "[estate]") {
    const uint64_t disk = make(extent, {{.pool = 1}});
    marks[disk] = Marks{{{1, 1}}}.bytes();
    marks[disk][0] = std::byte{9};
    cut_power();
    CHECK(!estate->device(disk).online());
    CHECK(write(disk, 0, 8, 1) == Status::offline);
}

TEST_CASE_METHOD(EstateRig, "What a vdisk loses by shrinking comes back as zeros", "[estate]") {
    const uint64_t disk = make(3 * extent, {{.pool = 1, .thin = GENERATE(Thin(), thin)}});
    REQUIRE(write(disk, extent, extent, 1) == Status::ok);
    change([&](Draft& draft) { draft.shrink(disk, extent + 3); });
    await([&] { return !plan(disk).is_trimming() && used_extents(1) <= 2; });
    change([&](Draft& draft) { draft.expand(disk, 4 * extent); });
    CHECK(shows(disk, extent, 3, 1));
    CHECK(shows(disk, extent + 3, extent, 0));
}

TEST_CASE_METHOD(EstateRig, "Snapshots share old data, and one that stops hands it on", "[flashcopy]") {
    const uint64_t source = make(extent, {{.pool = 1}});
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    std::vector<uint64_t> targets;
    std::vector<uint64_t> maps;
    for (int i = 0; i < 3; ++i) {
        targets.push_back(make(extent, {{.pool = 2, .thin = thin}}));
        start(maps.emplace_back(map(source, targets.back(), 0)));
    }
    REQUIRE(write(source, 5, 8, 2) == Status::ok);
    CHECK((used_grains(targets[0]) == 0 && used_grains(targets[1]) == 0 && used_grains(targets[2]) == 1));
    REQUIRE(write(targets[2], grain + 1, 2, 3) == Status::ok);
    cut_power();
    CHECK(shows(targets[0], 0, extent, 1));
    CHECK((shows(targets[2], 0, grain + 1, 1) && shows(targets[2], grain + 1, 2, 3)));

    CHECK_THROWS_AS(change([&](Draft& draft) { draft.retire(targets[2], true); }), Objection);
    CHECK_THROWS_AS(
        change([&](Draft& draft) { draft.edit_flash(maps[2], [](FlashPlan& each) { each.rate = 50; }); }),
        Objection);
    change([&](Draft& draft) { draft.stop(maps[2]); });
    await(maps[2], Phase::stopped);
    CHECK((!estate->device(targets[2]).online() && used_grains(targets[2]) == 0));
    CHECK((shows(targets[0], 0, extent, 1) && shows(targets[1], 0, extent, 1)));
}

TEST_CASE_METHOD(EstateRig, "A snapshot that lacks space or its array stops, and the source goes on",
                 "[flashcopy]") {
    const uint64_t source = make(2 * extent, {{.pool = 1}});
    const uint64_t target = make(2 * extent, {{.pool = 2, .thin = {.grain_sectors = grain}}});
    const uint64_t snapshot = map(source, target, 0);
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    start(snapshot);
    set_online(2, GENERATE(true, false));
    CHECK(write(source, 0, extent, 2) == Status::ok);
    CHECK(shard.recorded.is_raised(flashcopy_stopped));
    set_online(2, true);
    cut_power();
    CHECK(test::read(shard, estate->device(target), 0, 8).empty());
    await(snapshot, Phase::stopped);
    start(snapshot);
    CHECK(shows(target, 0, extent, 2));
}

TEST_CASE_METHOD(EstateRig, "An incremental refresh copies what changed on either side", "[flashcopy]") {
    const uint64_t source = make(extent, {{.pool = 1}});
    const uint64_t target = make(extent, {{.pool = 2}});
    const uint64_t clone = map(source, target, fast, true);
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    start(clone);
    await(clone, Phase::idle);
    REQUIRE(write(source, 0, 8, 2) == Status::ok);
    REQUIRE(write(target, 9 * grain, 8, 3) == Status::ok);
    cut_power();
    uint64_t copied = 0;
    count_data_writes(2, copied);
    start(clone);
    await(clone, Phase::idle);
    CHECK(copied == 2 * grain);
    set_online(1, false);
    CHECK((shows(target, 0, 8, 2) && shows(target, 8, extent - 8, 1)));
}

TEST_CASE_METHOD(EstateRig, "A restore is seen at once, and keeps the other snapshots", "[flashcopy]") {
    const uint64_t source = make(extent, {{.pool = 1}});
    const uint64_t first = make(extent, {{.pool = 2, .thin = thin}});
    const uint64_t second_target = make(extent, {{.pool = 2, .thin = thin}});
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    start(map(source, first, 0));
    REQUIRE(write(source, 0, 2 * grain, 2) == Status::ok);
    start(map(source, second_target, 0));
    const uint64_t back = map(first, source, 1);
    CHECK_THROWS_AS(start(back), Objection);
    start(back, true);
    CHECK(shows(source, 0, extent, 1));
    await(back, Phase::idle);
    CHECK((shows(source, 0, extent, 1) && shows(first, 0, extent, 1)));
    CHECK((shows(second_target, 0, 2 * grain, 2) && used_grains(second_target) == 2));
}

TEST_CASE_METHOD(EstateRig, "A restore outlasts an outage of its snapshot's array", "[flashcopy]") {
    const uint64_t source = make(extent, {{.pool = 1}});
    const uint64_t snapshot = make(extent, {{.pool = 2, .thin = thin}});
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    start(map(source, snapshot, 0));
    start(map(snapshot, source, 0), true);
    cut_power();
    set_online(2, false);
    CHECK(write(source, 0, grain, 2) == Status::offline);
    set_online(2, true);
    CHECK(write(source, 0, grain, 2) == Status::ok);
    CHECK((shows(source, grain, grain, 1) && shows(snapshot, 0, extent, 1)));
}

TEST_CASE_METHOD(EstateRig, "A clone that lacks space waits for it", "[flashcopy]") {
    const uint64_t source = make(extent, {{.pool = 1}});
    const uint64_t target = make(extent, {{.pool = 2, .thin = {.grain_sectors = grain}}});
    const uint64_t clone = map(source, target, fast);
    REQUIRE(write(source, 0, extent, 1) == Status::ok);
    start(clone);
    await([&] { return shard.recorded.is_raised(copying_blocked); });
    CHECK(shows(target, 0, extent, 1));
    change([&](Draft& draft) { draft.expand_real(target, plan(target).copies[0].id, extent); });
    await(clone, Phase::idle);
    CHECK(!shard.recorded.is_raised(copying_blocked));
}

TEST_CASE_METHOD(EstateRig, "Space that never comes back does not put off a refusal for ever", "[thin]") {
    const uint64_t disk = make(8 * extent, {{.pool = 1, .thin = thin}});
    const uint64_t stuck = make(31 * extent, {{.pool = 1}});
    change([&](Draft& draft) { draft.retire(stuck, false); });
    for (const Status status : {Status::space_pending, Status::space_pending, Status::no_space})
        CHECK(write(disk, 0, 16 * grain, 1) == status);
}

TEST_CASE_METHOD(EstateRig, "A copy that is made like a shrinking one has no ceiling of its own", "[thin]") {
    Thin shrinking = thin;
    shrinking.ceiling_id = ++last_serial;
    shrinking.ceiling = 3;
    const uint64_t disk = make(4 * extent, {{.pool = 1, .thin = shrinking}});
    CHECK(plan(disk).copies[0].placement.thin.ceiling_id == 0);
    for (uint64_t sector = 0; sector < 4 * extent; sector += extent)
        CHECK(write(disk, sector, extent, 1) == Status::ok);
}

TEST_CASE_METHOD(EstateRig, "A refused draft changes nothing", "[draft]") {
    const uint64_t a = make(extent, {{.pool = 1}});
    const uint64_t b = make(extent, {{.pool = 1}});
    const uint64_t c = make(extent, {{.pool = 1}});
    const uint64_t large = make(2 * extent, {{.pool = 1}});
    map(a, b, 0);
    map(b, c, 0);
    const auto plans = books.catalog().plans();
    CHECK_THROWS_WITH(map(c, a, 0), Catch::Contains("cycle"));
    CHECK_THROWS_WITH(map(a, large, 0), Catch::Contains("same size"));
    CHECK_THROWS_WITH(change([&](Draft& draft) { draft.shrink(b, 8); }), Catch::Contains("uses it"));
    CHECK_THROWS_WITH(change([&](Draft& draft) { draft.retire(b, false); }), Catch::Contains("uses it"));
    CHECK_THROWS_WITH(make(30 * extent, {{.pool = 2}, {.pool = 1}}), Catch::Contains("are free"));
    CHECK(books.catalog().plans() == plans);
    CHECK((used_extents(1) == 5 && used_extents(2) == 0));
}

TEST_CASE_METHOD(EstateRig, "A stale copy is never read, and gets only what it missed", "[mirror]") {
    const uint64_t disk = make(4 * extent, {{.pool = 1}, {.pool = 2}});
    for (uint64_t i = 0; i < 4; ++i) REQUIRE(write(disk, i * extent, extent, 1) == Status::ok);
    shard.advance(20 * second);
    set_online(1, false);
    REQUIRE(write(disk, extent, 8, 2) == Status::ok);
    cut_power();
    set_online(1, true);
    set_online(2, false);
    CHECK(test::read(shard, estate->device(disk), extent, 8).empty());

    uint64_t copied = 0;
    count_data_writes(1, copied);
    set_online(2, true);
    await([&] { return estate->facts(disk).copies[0].in_sync; });
    CHECK(copied <= extent);
    set_online(2, false);
    CHECK((shows(disk, extent, 8, 2) && shows(disk, 3 * extent, extent, 1)));
}

TEST_CASE_METHOD(EstateRig, "A split copy becomes a vdisk, and a conversion makes one thin", "[mirror]") {
    const uint64_t disk = make(4 * extent, {{.pool = 1}, {.pool = 2}});
    REQUIRE(write(disk, extent, 8, 1) == Status::ok);
    const uint64_t heir = ++last_serial;
    change([&](Draft& draft) { draft.split_copy(disk, plan(disk).copies[1].id, heir); });
    await([&] { return estate->has(heir); });
    REQUIRE(write(disk, extent, 4, 2) == Status::ok);
    CHECK(shows(heir, extent, 8, 1));
    change([&](Draft& draft) { draft.convert(disk, {.pool = 3, .thin = thin}); });
    await([&] { return used_extents(1) == 0; });
    CHECK((used_grains(disk) == 1 && shows(disk, extent, 4, 2) && shows(disk, extent + 4, 4, 1)));
}

TEST_CASE_METHOD(EstateRig, "An mdisk is emptied under writes and power cuts", "[moves]") {
    const uint64_t disk = make(6 * extent, {{.pool = 1, .thin = GENERATE(Thin(), thin)}});
    for (uint64_t i = 0; i < 6; ++i) REQUIRE(write(disk, i * extent, extent, 1) == Status::ok);
    change([&](Draft& draft) {
        draft.edit_plan(disk, [](Plan& slow) { slow.migration_rate = 60; });
        draft.evacuate(disk, {.from = mdisk_of(1)});
    });
    uint64_t round = 0;
    for (; books.allocator(1).in_use(mdisk_of(1)); ++round) {
        REQUIRE(round < extent);
        for (uint64_t i = 0; i < 6; ++i) REQUIRE(write(disk, i * extent + round, 1, 2) == Status::ok);
        shard.advance(50 * millisecond);
        if (round == 3) cut_power();
    }
    media.at(mdisk_of(1))->written.clear();
    cut_power();
    for (uint64_t i = 0; i < 6; ++i)
        CHECK((shows(disk, i * extent, round, 2) && shows(disk, i * extent + round, extent - round, 1)));
}

}  // namespace
}  // namespace svc::vdisk
