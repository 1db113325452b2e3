#include "vdisk/managed_disk.h"

#include <catch2/catch.hpp>

#include "core/crc32c.h"
#include "tests/support/device_calls.h"
#include "tests/support/memory_disk.h"
#include "vdisk/allocator.h"
#include "vdisk/events.h"

namespace svc::vdisk {
namespace {

using Bytes = std::vector<std::byte>;
constexpr uint64_t extent_sectors = 16 * mib_sectors;
constexpr uint64_t mdisk_sectors = uint64_t{64} << 21;
constexpr uint64_t grain = GrainMap::grain_sectors;

Bytes filled(uint64_t sectors, uint8_t fill) { return Bytes(sectors * sector_bytes, std::byte{fill}); }

// One vdisk on an mdisk that is full of an earlier owner's data.
struct Fixture {
    Fixture() {
        mdisk.medium->background = std::byte{0xee};
        allocator.add_mdisk(1, layout);
        group.add_mdisk(1, mdisk, layout);
        placement = allocator.plan({.stamp = 5}, 4 * grain + 3);
        allocator.claim(placement);
        restart();
    }

    void restart() { disk = std::make_unique<ManagedDisk>(group, 1, placement); }
    void grow(uint64_t sectors) { disk->grow(placement = allocator.plan(placement, sectors)); }
    Status write(uint64_t sector, const Bytes& data, Operation operation = Operation::write) {
        return test::write(shard, disk->device(), sector, data, operation);
    }
    Bytes read(uint64_t sector, uint64_t sectors) {
        return test::read(shard, disk->device(), sector, sectors);
    }
    bool shows(uint64_t sector, uint64_t sectors, uint8_t fill) {
        return read(sector, sectors) == filled(sectors, fill);
    }

    std::pair<bool, uint64_t> ask(Operation operation, uint64_t sector, uint64_t sectors) {
        BlockIo io;
        io.prepare(operation, sector, sectors, {}, {});
        REQUIRE(test::run(shard, disk->device(), io) == Status::ok);
        return {io.mapped, io.sectors};
    }

    uint64_t map_copy(int copy) const {
        return layout.map_sector + AtomicJournal::sectors_for(256) + copy * uint64_t{page_sectors};
    }
    void damage(uint64_t sector, size_t byte) { mdisk.medium->written.at(sector)[byte] ^= std::byte{0x10}; }

    // Every write after this many more is torn, and fails.
    void cut_power_after(uint64_t writes) {
        mdisk.fault = [writes, seen = uint64_t{0}](const BlockIo& io) mutable {
            return io.operation != Operation::write || seen++ < writes ? Status::ok : Status::offline;
        };
    }

    test::TestShard shard;
    test::MemoryDisk mdisk{shard, mdisk_sectors};
    MdiskLayout layout = MdiskLayout::plan(mdisk_sectors, extent_sectors);
    Allocator allocator{extent_sectors};
    MdiskGroup group{shard, extent_sectors};
    Placement placement;
    std::unique_ptr<ManagedDisk> disk;
};

TEST_CASE_METHOD(Fixture, "New space reads as zeros with nothing written, around a first write too",
                 "[grain_map]") {
    CHECK(shows(0, 4 * grain, 0));
    CHECK(mdisk.writes == 0);
    REQUIRE(write(grain - 1, filled(3, 1)) == Status::ok);
    restart();
    CHECK(shows(0, grain - 1, 0));
    CHECK(shows(grain - 1, 3, 1));
    CHECK(shows(grain + 2, 3 * grain, 0));
}

TEST_CASE_METHOD(Fixture, "Space that a vdisk grows into reads as zeros, across map pages", "[grain_map]") {
    write(4 * grain, filled(3, 1));
    const uint64_t boundary = grain * GrainMap::page_grains;
    grow(boundary + grain);
    CHECK(shows(4 * grain + 3, 2 * grain, 0));
    write(boundary - 2, filled(4, 2));
    restart();
    CHECK(shows(boundary - 2, 4, 2));
    CHECK(shows(boundary + 2, grain - 2, 0));
}

TEST_CASE_METHOD(Fixture, "A new vdisk in a removed one's place sees neither its data nor its map",
                 "[grain_map]") {
    write(0, filled(grain, 1));
    ++placement.stamp;
    restart();
    CHECK(shows(0, grain, 0));
}

TEST_CASE_METHOD(Fixture, "Unmap zeroes its exact range, and frees the grains that it covers",
                 "[grain_map]") {
    write(0, filled(4 * grain, 1));
    write(4 * grain, filled(3, 1));
    ask(Operation::unmap, 5, 3 * grain);
    ask(Operation::unmap, 4 * grain, 3);
    restart();
    CHECK(shows(0, 5, 1));
    CHECK(shows(5, 3 * grain, 0));
    CHECK(shows(3 * grain + 5, grain - 5, 1));
    CHECK(ask(Operation::query, 1, 4 * grain) == std::pair(true, grain - 1));
    CHECK(ask(Operation::query, grain, 3 * grain) == std::pair(false, 2 * grain));
    CHECK(ask(Operation::query, 4 * grain, 3) == std::pair(false, uint64_t{3}));
}

TEST_CASE_METHOD(Fixture, "Either copy of a map page is enough, and mends the other", "[paged_map]") {
    const int first_victim = GENERATE(0, 1);
    const bool unreadable = GENERATE(false, true);
    write(0, filled(1, 1));
    write(grain, filled(1, 2));
    for (const int victim : {first_victim, 1 - first_victim}) {
        damage(map_copy(victim), offsetof(MapPage, payload));
        mdisk.fault = [this, unreadable, victim](const BlockIo& io) {
            const bool bad = unreadable && io.operation == Operation::read && io.sector == map_copy(victim);
            return bad ? Status::medium_error : Status::ok;
        };
        restart();
        CHECK(shows(0, 1, 1));
        CHECK(shows(grain, 1, 2));
        CHECK(shows(4 * grain, 1, 0));
    }
    CHECK(shard.recorded.is_raised(map_repaired));
}

TEST_CASE_METHOD(Fixture, "A copy of a map page that cannot even be rewritten stops writes, and not reads",
                 "[paged_map]") {
    const uint64_t bad_sector = map_copy(GENERATE(0, 1));
    write(0, filled(1, 1));
    mdisk.fault = [bad_sector](const BlockIo& io) {
        return io.sector == bad_sector ? Status::medium_error : Status::ok;
    };
    restart();
    CHECK(shows(0, 1, 1));
    CHECK(write(1, filled(1, 2)) == Status::medium_error);
    mdisk.fault = {};
    CHECK(write(1, filled(1, 2)) == Status::ok);
}

TEST_CASE_METHOD(Fixture, "A map page that is damaged in both copies is never used", "[paged_map]") {
    const size_t byte = GENERATE(offsetof(MapPage, payload), offsetof(MapPage, stamp));
    write(0, filled(1, 1));
    damage(map_copy(0), byte);
    damage(map_copy(1), byte);
    restart();
    CHECK(read(0, 1).empty());
    CHECK(write(0, filled(1, 2)) == Status::failed);
    CHECK(shard.recorded.is_raised(map_unreadable));
}

TEST_CASE_METHOD(Fixture, "A map page of a newer format is refused", "[paged_map]") {
    MapPage page{};
    page.seal(placement.stamp, 0);
    page.version.set(MapPage::current_version + 1);
    page.crc.set(crc32c(bytes_of(page).subspan(sizeof page.crc)));
    test::write(shard, mdisk, map_copy(0), bytes_of(page));
    CHECK(read(0, 1).empty());
    CHECK_THAT(shard.recorded.entries.back().detail, Catch::Contains("newer"));
}

TEST_CASE("A map larger than its memory pages in and out", "[paged_map]") {
    test::TestShard shard;
    test::MemoryDisk store(shard, 1024);
    store.max_latency = millisecond;
    PagedMap map(shard, store, {.stamp = 1, .max_resident_pages = 2});
    map.grow(8);
    std::array<PagedMap::Request, 40> requests;
    size_t done = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
        requests[i].page = i % 8;
        requests[i].visit = [i](PagedMap::Payload payload) { payload[i / 8] = std::byte(i + 1); };
        requests[i].done = [&done] { ++done; };
        map.update(requests[i]);
    }
    REQUIRE(shard.run_until([&] { return done == requests.size(); }));
    size_t right = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
        requests[i].visit = [i, &right](PagedMap::Payload payload) {
            right += payload[i / 8] == std::byte(i + 1) ? 1 : 0;
        };
        map.inspect(requests[i]);
    }
    shard.advance(second);
    CHECK(right == requests.size());
}

TEST_CASE_METHOD(Fixture, "An atomic write is all or nothing, at whichever write the power fails",
                 "[journal]") {
    constexpr unsigned enough_writes = 11;
    const uint64_t surviving_writes = GENERATE(range(0U, enough_writes + 1));
    const bool again_in_replay = GENERATE(false, true);
    write(0, filled(grain, 1));
    const Bytes before = read(grain - 100, 256);
    cut_power_after(surviving_writes);
    const uint64_t writes_before = mdisk.writes;
    const Status status = write(grain - 100, filled(256, 2), Operation::write_atomic);
    CHECK((status == Status::ok) == (mdisk.writes - writes_before <= surviving_writes));
    CHECK((status == Status::ok || surviving_writes < enough_writes));
    if (again_in_replay) {
        restart();
        cut_power_after(0);
        read(0, 1);
    }
    mdisk.fault = nullptr;
    restart();
    const Bytes after = read(grain - 100, 256);
    CHECK((after == filled(256, 2) || (after == before && status != Status::ok)));
    CHECK(shows(grain + 156, grain - 156, 0));

    write(grain, filled(1, 3));
    restart();
    CHECK(shows(grain, 1, 3));  // The record is never replayed over newer data.
}

TEST_CASE_METHOD(Fixture, "A passing read error does not stop a torn atomic write from being completed",
                 "[journal]") {
    write(0, filled(grain, 1));
    mdisk.fault = [this](const BlockIo& io) {
        return io.sector == layout.data_sector ? Status::offline : Status::ok;
    };
    REQUIRE(write(0, filled(256, 2), Operation::write_atomic) == Status::offline);
    mdisk.fault = [errors = 2](const BlockIo&) mutable {
        return errors-- > 0 ? Status::medium_error : Status::ok;
    };
    restart();
    CHECK(shows(0, 256, 2));
}

TEST_CASE_METHOD(Fixture,
                 "An atomic write that cannot be completed fails its own range until that is unmapped",
                 "[journal]") {
    const Status error = GENERATE(Status::no_space, Status::medium_error);
    write(0, filled(2 * grain, 1));
    mdisk.fault = [this, error](const BlockIo& io) {
        return io.operation == Operation::write && io.sector == layout.data_sector ? error : Status::ok;
    };
    REQUIRE(write(0, filled(256, 2), Operation::write_atomic) == error);
    if (GENERATE(false, true)) restart();
    CHECK(shows(256, grain, 1));
    CHECK(read(255, 1).empty());

    ask(Operation::unmap, 0, grain);
    CHECK(write(grain, filled(8, 3), Operation::write_atomic) == Status::ok);
    restart();
    CHECK(shows(0, grain, 0));
}

TEST_CASE_METHOD(Fixture, "A vdisk that has forgotten sees what another node did meanwhile", "[vdisk]") {
    CHECK(mdisk.reads == 0);
    REQUIRE(write(0, filled(8, 1)) == Status::ok);

    mdisk.stalled = true;
    BlockIo io;
    io.prepare(Operation::write, 3 * grain, 8, zero_span(page_bytes), [] {});
    disk->device().submit(io);
    bool forgotten = false;
    disk->forget([&forgotten] { forgotten = true; });
    shard.advance(second);
    CHECK_FALSE(forgotten);
    mdisk.stalled = false;
    REQUIRE(shard.run_until([&forgotten] { return forgotten; }));

    ManagedDisk other(group, 1, placement);
    REQUIRE(test::write(shard, other.device(), grain, filled(8, 2)) == Status::ok);
    cut_power_after(2);  // Its journal is written, and it is torn in place.
    REQUIRE(test::write(shard, other.device(), 0, filled(64, 3), Operation::write_atomic) != Status::ok);
    mdisk.fault = nullptr;

    CHECK(shows(grain, 8, 2));
    CHECK(shows(0, 64, 3));
}

}  // namespace
}  // namespace svc::vdisk
