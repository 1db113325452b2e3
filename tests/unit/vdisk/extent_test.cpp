#include <catch2/catch.hpp>
#include <map>
#include <set>

#include "tests/support/device_calls.h"
#include "tests/support/memory_disk.h"
#include "vdisk/allocator.h"
#include "vdisk/extent_map.h"

namespace svc::vdisk {
namespace {

using Unit = std::pair<uint64_t, uint64_t>;  // Mdisk and number.
constexpr uint64_t stripe_sectors = 16 * mib_sectors;

// The model: a plain list, with no runs.
std::vector<Unit> list_of(const StripedRuns& runs) {
    std::vector<Unit> units;
    for (const StripedRun& run : runs)
        for (uint64_t row = 0; row < run.rows; ++row)
            for (const StripedRun::Member& member : run.members)
                units.emplace_back(member.mdisk, member.first + row);
    return units;
}

TEST_CASE("An mdisk's areas lie in order within it, with maps for every extent", "[layout]") {
    const uint64_t extent = GENERATE(16, 256, 8192) * mib_sectors;
    for (uint64_t capacity = 1; capacity < uint64_t{1} << 42; capacity = capacity * 3 + 1) {
        const MdiskLayout layout = MdiskLayout::plan(capacity, extent);
        if (capacity >= extent + extent / 100 + 12 * mib_sectors) REQUIRE(layout.extents > 0);
        if (layout.extents == 0) continue;
        REQUIRE(layout.map_sector + layout.map_chunks * map_chunk_sectors == layout.data_sector);
        REQUIRE(layout.map_chunks >= 3 * layout.extents);
        REQUIRE(layout.data_sector % mib_sectors == 0);
        REQUIRE(layout.data_sector + layout.extents * extent <= capacity);
    }
}

TEST_CASE("The layout that the label's first version implies never changes", "[layout]") {
    const MdiskLayout layout = MdiskLayout::plan(1024 * mib_sectors, stripe_sectors);
    CHECK(layout.config_sector == 2048);
    CHECK(layout.map_sector == 10240);
    CHECK(layout.data_sector == 65536);
    CHECK(layout.extents == 62);
}

TEST_CASE("A vdisk takes its extents from the mdisks in turn, and can take them all", "[allocator]") {
    Allocator allocator(stripe_sectors);
    for (const uint64_t mdisk : {7, 8, 9})
        allocator.add_mdisk(mdisk, MdiskLayout::plan(64 * mib_sectors, stripe_sectors));
    CHECK(list_of(allocator.plan({.stamp = 1}, 4 * stripe_sectors).extents) ==
          std::vector<Unit>{{7, 0}, {8, 0}, {9, 0}, {7, 1}});
    CHECK_THROWS_WITH(allocator.plan({.stamp = 1}, 9 * stripe_sectors + 1),
                      Catch::Contains("160 MiB") && Catch::Contains("144 MiB"));
    const Placement whole = allocator.plan({.stamp = 1}, 9 * stripe_sectors);
    allocator.claim(whole);
    CHECK(allocator.free_extents() == 0);
    CHECK_THROWS_WITH(allocator.claim(whole), Catch::Contains("two vdisks"));
}

TEST_CASE("A vdisk of 256 TiB and 4 Mi extents is one run", "[allocator]") {
    Allocator allocator(64 * mib_sectors);
    for (uint64_t mdisk = 0; mdisk < 4096; ++mdisk)
        allocator.add_mdisk(mdisk, MdiskLayout::plan(66'000 * mib_sectors, 64 * mib_sectors));
    const Placement placement = allocator.plan({.stamp = 1}, uint64_t{256} << 31);
    CHECK(placement.extents.size() == 1);
    CHECK(units_in(placement.extents) == 4 << 20);
}

TEST_CASE("No unit has two owners or is lost, whatever is made, grown and removed", "[allocator][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 20U));
    CAPTURE(seed);
    test::SeededRandom dice(seed);
    Allocator allocator(stripe_sectors);
    std::map<uint64_t, MdiskLayout> layouts;
    for (uint64_t mdisk = 0, count = 1 + dice.below(6); mdisk < count; ++mdisk)
        allocator.add_mdisk(
            mdisk, layouts[mdisk] = MdiskLayout::plan((32 + dice.below(900)) * mib_sectors, stripe_sectors));
    const uint64_t capacity = allocator.free_extents();

    std::vector<Placement> vdisks(8, Placement{.stamp = 1});
    for (int step = 0; step < 150; ++step) {
        Placement& vdisk = vdisks[dice.below(vdisks.size())];
        const uint64_t sectors = vdisk.sectors + 1 + dice.below(12 * stripe_sectors);
        if (dice.one_in(3)) {
            allocator.release(std::exchange(vdisk, {.stamp = 1}));
        } else if (divide_up(sectors, stripe_sectors) > units_in(vdisk.extents) + allocator.free_extents()) {
            REQUIRE_THROWS(allocator.plan(vdisk, sectors));
        } else {
            const Placement grown = allocator.plan(vdisk, sectors);
            REQUIRE(units_in(grown.extents) == divide_up(sectors, stripe_sectors));
            REQUIRE(std::equal(vdisk.extents.begin(), vdisk.extents.end(), grown.extents.begin()));
            allocator.release(std::exchange(vdisk, grown));
            allocator.claim(grown);
        }
        std::set<Unit> extents;
        std::set<Unit> chunks;
        bool sound = true;
        for (const Placement& each : vdisks) {
            for (const Unit& unit : list_of(each.extents))
                sound &= unit.second < layouts[unit.first].extents && extents.insert(unit).second;
            for (const Unit& unit : list_of(each.map_chunks))
                sound &= unit.second < layouts[unit.first].map_chunks && chunks.insert(unit).second;
        }
        REQUIRE(sound);
        REQUIRE(extents.size() + allocator.free_extents() == capacity);
    }
    for (const Placement& vdisk : vdisks) allocator.release(vdisk);
    for (const auto& entry : layouts) CHECK_FALSE(allocator.in_use(entry.first));
    CHECK(allocator.plan({.stamp = 1}, capacity * stripe_sectors).extents.size() <= layouts.size());
}

TEST_CASE("Every sector lands where the list of extents says, with a pool of any size",
          "[extent_map][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 30U));
    CAPTURE(seed);
    test::TestShard shard(seed);
    test::SeededRandom& dice = shard.dice;
    constexpr uint64_t base = 100;
    const uint64_t unit = 1 + dice.below(24);
    std::list<test::MemoryDisk> disks;
    std::vector<test::MemoryDisk*> mdisks;
    FreeSpace space;
    for (uint64_t serial = 0; serial < 4; ++serial) {
        mdisks.push_back(&disks.emplace_back(shard, 1 << 20));
        mdisks.back()->max_latency = millisecond;
        space.add_mdisk(serial, 20 + dice.below(60));
    }
    StripedRuns runs;
    for (int growth = 0; growth < 6; ++growth) {
        const StripedRuns more = space.plan(1 + dice.below(12), space.mdisks()).value_or(StripedRuns{});
        space.claim(more);
        if (growth % 2 == 0) runs.insert(runs.end(), more.begin(), more.end());
    }
    const std::vector<Unit> model = list_of(runs);
    Pool<BlockIo> pieces(shard.run_queue(), static_cast<uint32_t>(1 + dice.below(4)));
    ExtentMap map(shard.run_queue(), pieces, unit);
    map.assign(runs, [&mdisks](uint64_t serial) { return ExtentMap::Location{mdisks[serial], base}; });
    REQUIRE(map.sectors() == model.size() * unit);

    for (int step = 0; step < 20; ++step) {
        const uint64_t sector = dice.below(map.sectors());
        const uint64_t sectors = 1 + dice.below(map.sectors() - sector);
        std::vector<std::byte> data(sectors * sector_bytes);
        dice.fill(data);
        REQUIRE(test::write(shard, map, sector, data) == Status::ok);
        bool placed = true;
        for (uint64_t i = 0; i < sectors; ++i) {
            const auto [mdisk, number] = model[(sector + i) / unit];
            const test::Medium::Sector stored =
                mdisks[mdisk]->medium->read(base + number * unit + (sector + i) % unit);
            placed &= std::equal(stored.begin(), stored.end(), &data[i * sector_bytes]);
        }
        REQUIRE(placed);
        REQUIRE((test::read(shard, map, sector, sectors) == data));
        REQUIRE(pieces.in_use() == 0);
    }
    mdisks[model[0].first]->is_online = false;
    CHECK_FALSE(map.online());
    CHECK(test::read(shard, map, 0, map.sectors()).empty());
}

}  // namespace
}  // namespace svc::vdisk
