// What FlashCopy and shrinking ask of a volume.
#include <catch2/catch.hpp>

#include "tests/unit/cache/rig.h"

namespace svc::test {
namespace {

constexpr uint64_t held_sectors = 1 << 16;

// It takes requests beyond its end, as a vdisk does until it has been trimmed.
struct ShrinkingDisk : MemoryDisk {
    using MemoryDisk::MemoryDisk;
    uint64_t sectors() const override { return size; }
    uint32_t max_atomic_sectors() const override { return atomic_sectors; }

    uint64_t size = held_sectors;
    uint32_t atomic_sectors = 64;
};

struct Held : CacheFiles, Rig {
    Held() : Rig(static_cast<CacheFiles&>(*this)) { recover(); }

    Result hold() {
        Result result;
        volume.hold(result);
        shard.advance(100 * millisecond);
        return result;
    }
    void release(bool forget_pages) {
        volume.release(forget_pages);
        shard.advance(100 * millisecond);
    }
    void change_below(uint64_t sectors, uint8_t fill) const {
        for (uint64_t sector = 0; sector < sectors; ++sector)
            disk.medium->written[sector].fill(std::byte{fill});
    }
    bool is_below(uint64_t sector, uint8_t fill) const {
        return disk.medium->read(sector)[0] == std::byte{fill};
    }

    ShrinkingDisk disk{shard, held_sectors};
    cache::Volume& volume = cache.add_volume(disk, {.serial = 1});
};

TEST_CASE_METHOD(Held, "A hold destages what came before it, and keeps what comes after in order", "[hold]") {
    REQUIRE(write(volume, 0, 8, 1) == Status::ok);
    const Answer before = begin_write(volume, 8, 8, 2);
    const Result held;
    volume.hold(held);
    const Answer after = begin_write(volume, 0, 16, 3);
    const Answer unmapped = begin(volume, {Operation::unmap, 8, 8});
    const Answer seen = begin(volume, {Operation::read, 7, 2});
    shard.advance(10 * second);
    CHECK(held.is(Status::ok));
    CHECK(ended(before, Status::ok));
    CHECK((is_below(0, 1) && is_below(8, 2)));
    CHECK(!(after->has_value() || unmapped->has_value() || seen->has_value()));
    CHECK(flush(volume) == Status::ok);

    release(false);
    REQUIRE(ended(seen, Status::ok));
    CHECK(seen->value().data.front() == std::byte{3});
    CHECK(seen->value().data.back() == std::byte{0});
}

TEST_CASE_METHOD(Held, "A prepared volume writes through, and its hold waits for such a write", "[hold]") {
    REQUIRE(write(volume, 64, 8, 1) == Status::ok);
    volume.set_prepared(true);
    REQUIRE(write(volume, 0, 8, 2) == Status::ok);
    CHECK(is_below(0, 2));
    CHECK(volume.dirty_pages() == 0);

    disk.stalled = true;
    begin_write(volume, 0, 8, 3);
    const Result held = hold();
    CHECK(!held.came());
    disk.stalled = false;
    shard.advance(second);
    CHECK((held.is(Status::ok) && is_below(0, 3)));

    release(false);
    volume.set_prepared(false);
    REQUIRE(write(volume, 0, 8, 4) == Status::ok);
    CHECK(is_below(0, 3));
}

TEST_CASE_METHOD(Held, "A prepared volume drains with little in flight ahead of a host's write", "[hold]") {
    for (uint64_t page = 0; page < 200; page += 2) REQUIRE(write(volume, page * 8, 8, 1) == Status::ok);
    REQUIRE(write(volume, 4096, 512, 1) == Status::ok);
    std::vector<uint64_t> sizes;
    disk.fault = [&sizes](const BlockIo& io) {
        sizes.push_back(io.sectors);
        return Status::ok;
    };
    disk.stalled = true;
    volume.set_prepared(true);
    const Result drained;
    volume.drain(drained);
    shard.advance(second);
    CHECK(disk.in_flight() == 16);
    const Answer through = begin_write(volume, 4104, 8, 2);
    shard.advance(second);
    CHECK(disk.in_flight() == 17);

    disk.stalled = false;
    shard.advance(second);
    CHECK((drained.is(Status::ok) && ended(through, Status::ok) && is_below(4104, 2)));
    CHECK(std::ranges::max(sizes) == 512 - 16);  // Its page did not take its neighbours along.
}

TEST_CASE_METHOD(Held, "A release keeps clean pages only if it is told to", "[hold]") {
    REQUIRE(write(volume, 0, 8, 1) == Status::ok);
    REQUIRE(hold().is(Status::ok));
    change_below(8, 2);
    const bool forget = GENERATE(false, true);
    release(forget);
    CHECK(read(volume, 0, 8) == filled(8, forget ? 2 : 1));
}

TEST_CASE_METHOD(Held, "What was being read when the pages were forgotten is not kept", "[hold]") {
    const bool dirty = GENERATE(false, true);
    if (dirty) REQUIRE(write(volume, 4096, 8, 9) == Status::ok);
    // The third starts a read-ahead. The disk has answered them all, and the cache has yet to hear.
    for (uint64_t sector = 0; sector < 3 * 64; sector += 64) begin(volume, {Operation::read, sector, 64});
    REQUIRE(disk.reads > 3);
    change_below(1024, 2);
    release(true);
    CHECK(read(volume, 0, 1024) == filled(1024, 2));
    if (dirty) CHECK(read(volume, 4096, 8) == filled(8, 9));
}

TEST_CASE_METHOD(Held, "A hold fails if a page cannot be destaged, and needs no back end otherwise",
                 "[hold]") {
    const bool dirty = GENERATE(false, true);
    if (dirty) REQUIRE(write(volume, 0, 8, 1) == Status::ok);
    disk.is_online = false;
    CHECK(hold().is(dirty ? Status::offline : Status::ok));
    disk.is_online = true;
    release(true);
    CHECK(read(volume, 0, 8) == filled(8, dirty ? 1 : 0));
}

TEST_CASE_METHOD(Held, "A vdisk that has lost writes cannot be held, and so is never copied", "[hold]") {
    volume.set_corrupt(true);
    CHECK(hold().is(Status::offline));
}

TEST_CASE_METHOD(Held, "Each hold has its own release, and a spare one does nothing", "[hold]") {
    release(false);
    REQUIRE((hold().is(Status::ok) && hold().is(Status::ok)));
    const Answer late = begin_write(volume, 0, 8, 1);
    release(false);
    CHECK(!late->has_value());
    release(false);
    CHECK(ended(late, Status::ok));

    const Result given_up;
    volume.hold(given_up);
    release(false);
    CHECK(given_up.is(Status::offline));
}

TEST_CASE_METHOD(Held, "A volume can be removed while it is held", "[hold]") {
    REQUIRE(hold().is(Status::ok));
    const Answer late = begin(volume, {Operation::unmap, 0, 8});
    bool removed = false;
    cache.remove_volume(1, [&removed] { removed = true; });
    shard.settle();
    CHECK((removed && ended(late, Status::offline)));
}

TEST_CASE_METHOD(Held, "What lay beyond a shrunken end does not come back", "[hold]") {
    REQUIRE(write(volume, 0, 32, 1) == Status::ok);
    const Answer accepted = begin(volume, {Operation::read, 100, 8});
    disk.size = 4;
    const Result held = hold();
    CHECK((held.is(Status::ok) && ended(accepted, Status::ok)));
    const Answer too_late = begin_write(volume, 16, 8, 2);
    for (uint64_t sector = 4; sector < 32; ++sector) disk.medium->written.erase(sector);
    release(true);
    CHECK(ended(too_late, Status::failed));
    CHECK(read(volume, 0, 4) == filled(4, 1));
    disk.size = held_sectors;
    CHECK(read(volume, 4, 28) == filled(28, 0));
}

TEST_CASE_METHOD(Held, "An atomic write fails if the limit has fallen while it waited", "[hold]") {
    REQUIRE(hold().is(Status::ok));
    const Answer atomic = begin(volume, {Operation::write_atomic, 0, 8, filled(8, 1)});
    disk.atomic_sectors = 0;
    release(false);
    CHECK((ended(atomic, Status::failed) && is_below(0, 0)));
}

}  // namespace
}  // namespace svc::test
