#include <catch2/catch.hpp>

#include "cache/events.h"
#include "tests/unit/cache/rig.h"

namespace svc::test {
namespace {

constexpr uint64_t disk_sectors = 1 << 20;

struct Node : CacheFiles, Rig {
    Node() : Rig(static_cast<CacheFiles&>(*this)) {}

    MemoryDisk disk{shard, disk_sectors};
    cache::Volume& volume = cache.add_volume(disk, {.serial = 1, .pool = 1});
};

bool holds(const MemoryDisk& disk, uint64_t sector, uint8_t fill) {
    return disk.medium->read(sector)[0] == std::byte{fill};
}

TEST_CASE_METHOD(Node, "A write is acknowledged and read back without the back end", "[cache]") {
    disk.stalled = true;
    REQUIRE(write(volume, 5, 20, 0xaa) == Status::ok);
    CHECK(read(volume, 5, 20) == filled(20, 0xaa));
    CHECK(disk.reads + disk.writes == 0);
    CHECK(volume.read_hits() == 1);
}

TEST_CASE_METHOD(Node, "Nothing overtakes a small write that was submitted in the same turn", "[cache]") {
    start(volume, {Operation::write, 0, 8, filled(8, 0xaa)});
    SECTION("a large read") { CHECK(read(volume, 0, 256).front() == std::byte{0xaa}); }
    SECTION("a flush") {
        REQUIRE(flush(volume) == Status::ok);
        CHECK(holds(disk, 0, 0xaa));
    }
    SECTION("a drain") {
        bool stable = false;
        volume.drain([&](Status) { stable = holds(disk, 0, 0xaa); });
        shard.settle();
        CHECK(stable);
    }
}

TEST_CASE_METHOD(Node, "An idle vdisk drains by itself", "[cache]") {
    write(volume, 0, 8, 0xaa);
    shard.advance(2 * second);
    CHECK(volume.dirty_pages() == 0);
    CHECK(holds(disk, 7, 0xaa));
}

TEST_CASE_METHOD(Node, "FUA makes its own sectors stable, and a flush all of them", "[cache]") {
    write(volume, 0, 8, 0xaa);
    write(volume, 800, 1, 0xbb, true);
    CHECK(holds(disk, 800, 0xbb));
    CHECK_FALSE(holds(disk, 0, 0xaa));
    REQUIRE(flush(volume) == Status::ok);
    CHECK(holds(disk, 0, 0xaa));
}

TEST_CASE_METHOD(Node, "Small neighbouring writes reach the back end as one", "[cache]") {
    for (uint64_t page = 200; page-- > 0;) write(volume, page * page_sectors, page_sectors, 1);
    flush(volume);
    CHECK(disk.writes == 1);
}

TEST_CASE_METHOD(Node, "A flush ends though its pages are rewritten without pause", "[cache]") {
    disk.max_latency = 5 * millisecond;
    write(volume, 0, 8, 1);
    bool flushed = false;
    start(volume, {.operation = Operation::flush, .done = [&flushed](const Outcome&) { flushed = true; }});
    for (int i = 0; i < 100 && !flushed; ++i) {
        write(volume, 0, 8, 2);
        shard.advance(100 * microsecond);
    }
    CHECK(flushed);
}

TEST_CASE_METHOD(Node, "A later write that becomes stable first does not end a flush", "[cache]") {
    disk.max_latency = second;
    write(volume, 0, 8, 0xaa);
    bool flushed = false;
    start(volume, {.operation = Operation::flush, .done = [&flushed](const Outcome&) { flushed = true; }});
    shard.settle();
    disk.max_latency = 0;
    REQUIRE(write(volume, 800, 8, 0xbb, true) == Status::ok);
    shard.settle();
    CHECK_FALSE(flushed);
    REQUIRE(shard.run_until([&flushed] { return flushed; }));
    CHECK(holds(disk, 0, 0xaa));
}

TEST_CASE_METHOD(Node, "A sequential reader is read ahead of, in large requests", "[cache]") {
    for (uint64_t page = 0; page < 2000; ++page) read(volume, page * page_sectors, page_sectors);
    CHECK(volume.read_misses() == 3);
    CHECK(disk.reads < 100);
}

TEST_CASE_METHOD(Node, "A scan does not evict the working set", "[cache]") {
    const auto read_hot_set = [this] {
        for (uint64_t page = 0; page < 300; ++page) read(volume, page * 2 * page_sectors, page_sectors);
    };
    read_hot_set();
    read_hot_set();
    SECTION("by reads") {
        for (uint64_t sector = 10'000; sector < 60'000; sector += 4) read(volume, sector, 4);
    }
    SECTION("by writes that outrun the back end") {
        disk.max_latency = 5 * millisecond;
        for (uint64_t sector = 10'000; sector < 60'000; sector += 64) write(volume, sector, 64, 1);
    }
    const uint64_t misses = volume.read_misses();
    read_hot_set();
    CHECK(volume.read_misses() == misses);
}

TEST_CASE_METHOD(Node, "A bad sector keeps its page dirty, and holds up no other", "[cache]") {
    disk.fault = [](const BlockIo& io) {
        return io.sector <= 20 && 20 < io.end() ? Status::medium_error : Status::ok;
    };
    write(volume, 0, 64, 0xaa);
    CHECK(flush(volume) == Status::medium_error);
    shard.advance(5 * second);
    CHECK(volume.dirty_pages() == 1);
    CHECK(shard.recorded.is_raised(cache::destage_failed));
    CHECK(shard.recorded.entries.size() == 1);
    CHECK(read(volume, 0, 64) == filled(64, 0xaa));

    disk.fault = nullptr;
    CHECK(flush(volume) == Status::ok);
    CHECK(holds(disk, 20, 0xaa));
    CHECK_FALSE(shard.recorded.is_raised(cache::destage_failed));
}

TEST_CASE_METHOD(Node, "An offline vdisk keeps its dirty pages, and destages them when it returns",
                 "[cache]") {
    write(volume, 0, 8, 0xaa);
    disk.is_online = false;
    shard.advance(5 * second);
    CHECK(write(volume, 8, 8, 0xbb) == Status::offline);
    CHECK(volume.dirty_pages() == 1);
    disk.is_online = true;
    shard.advance(5 * second);
    CHECK(holds(disk, 0, 0xaa));
    CHECK(volume.dirty_pages() == 0);
}

TEST_CASE("A stalled pool leaves the others their share", "[cache]") {
    CacheFiles files;
    files.options.bytes = 32 << 20;
    Rig rig(files);
    MemoryDisk sick_disk(rig.shard, disk_sectors);
    MemoryDisk good_disk(rig.shard, disk_sectors);
    cache::Volume& sick = rig.cache.add_volume(sick_disk, {.serial = 1, .pool = 1});
    cache::Volume& good = rig.cache.add_volume(good_disk, {.serial = 2, .pool = 2});
    sick_disk.stalled = true;
    for (uint64_t i = 0; i < 40; ++i) {
        rig.start(sick, {Operation::write, i * max_io_sectors, max_io_sectors, filled(max_io_sectors, 1)});
        rig.start(sick, {Operation::read, (i + 100) * max_io_sectors, max_io_sectors});
    }
    for (uint64_t i = 0; i < 40; ++i)
        REQUIRE(rig.write(good, i * max_io_sectors, max_io_sectors, 2) == Status::ok);
    CHECK(rig.read(good, 0, max_io_sectors) == filled(max_io_sectors, 2));
    CHECK(rig.commands.size() > 40);

    sick_disk.stalled = false;
    CHECK(rig.shard.run_until([&rig] { return rig.commands.empty(); }));
}

TEST_CASE_METHOD(Node, "While destage fails, no write is acknowledged that the back end has not taken",
                 "[cache]") {
    disk.fault = [](const BlockIo& io) { return io.sector < 100 ? Status::no_space : Status::ok; };
    write(volume, 0, 8, 0xaa);
    CHECK(flush(volume) == Status::no_space);
    CHECK(write(volume, 16, 8, 0xbb) == Status::no_space);
    CHECK(write(volume, 200, 8, 0xbb) == Status::ok);
    CHECK(holds(disk, 200, 0xbb));

    disk.fault = nullptr;
    shard.advance(2 * second);
    disk.stalled = true;
    CHECK(write(volume, 16, 8, 0xcc) == Status::ok);
}

TEST_CASE("A dead array that strands a full cache stalls no other vdisk, in its pool or a new one",
          "[cache]") {
    CacheFiles files;
    files.options.bytes = GENERATE(8 << 20, 32 << 20);
    const uint64_t good_pool = GENERATE(1, 2);
    Rig rig(files);
    MemoryDisk dead_disk(rig.shard, disk_sectors);
    MemoryDisk good_disk(rig.shard, disk_sectors);
    cache::Volume& dead = rig.cache.add_volume(dead_disk, {.serial = 1, .pool = 1});
    dead_disk.stalled = true;
    for (uint64_t page = 0; page < rig.memory.slice(0).frame_count(); ++page)
        rig.start(dead, {Operation::write, page * page_sectors, page_sectors, filled(page_sectors, 1)});
    rig.shard.advance(second);
    dead_disk.stalled = dead_disk.is_online = false;
    REQUIRE(rig.shard.run_until([&rig] { return rig.commands.empty(); }));
    const uint64_t stranded = dead.dirty_pages();
    REQUIRE(stranded > rig.memory.slice(0).frame_count() / 3);

    cache::Volume& good = rig.cache.add_volume(good_disk, {.serial = 2, .pool = good_pool});
    for (uint64_t i = 0; i < 10; ++i)
        REQUIRE(rig.write(good, i * max_io_sectors + 1, max_io_sectors, 2) == Status::ok);

    dead_disk.is_online = true;
    CHECK(rig.shard.run_until([&rig] { return rig.cache.busy_pages() == 0; }));
    CHECK(dead_disk.medium->written.size() == stranded * page_sectors);
}

TEST_CASE_METHOD(Node, "The largest unmap waits for no page outside its range", "[cache]") {
    disk.resize(2 * disk_sectors);
    write(volume, disk_sectors, 8, 0xaa);
    CHECK(run(volume, {Operation::query, 0, 2 * disk_sectors}).sectors == 1 << 17);
    disk.stalled = true;
    start(volume, {Operation::unmap, 0, disk_sectors});
    shard.settle();
    CHECK(disk.writes == 0);
    CHECK(disk.in_flight() == 1);
}

TEST_CASE_METHOD(Node, "With the cache off, a write waits for the back end and nothing is kept", "[cache]") {
    write(volume, 0, 8, 0xaa);
    volume.set_cached(false, [](Status status) { CHECK(status == Status::ok); });
    shard.settle();
    CHECK(holds(disk, 0, 0xaa));
    write(volume, 3, 1, 0xbb);
    CHECK(holds(disk, 3, 0xbb));
    read(volume, 0, 8);
    read(volume, 0, 8);
    CHECK(disk.reads == 2);
}

TEST_CASE_METHOD(Node, "A removed vdisk is gone only once its destages have ended", "[cache]") {
    disk.stalled = true;
    write(volume, 0, 8, 1);
    shard.advance(2 * second);
    write(volume, 0, 80, 2);
    bool removed = false;
    cache.remove_volume(1, [&removed] { removed = true; });
    shard.advance(second);
    CHECK_FALSE(removed);
    disk.stalled = false;
    shard.advance(5 * second);
    CHECK(removed);
    CHECK(disk.writes == 1);
    CHECK(cache.busy_pages() == 0);
}

}  // namespace
}  // namespace svc::test
