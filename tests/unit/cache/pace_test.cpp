// How much destage sends and when, and what writers feel of it.
#include <algorithm>
#include <catch2/catch.hpp>

#include "tests/unit/cache/rig.h"

namespace svc::test {
namespace {

// Answers all that it has at once, as a shared fdatasync does. It stores nothing.
struct LumpyDisk final : BlockDevice {
    static constexpr Nanos period = 40 * millisecond;

    explicit LumpyDisk(Shard& home) : shard(home), timer(home) {}

    void submit(BlockIo& io) override {
        waiting.push_back(io);
        if (timer.running()) return;
        timer.start(period, [this] {
            while (!waiting.empty()) waiting.pop_front().complete(shard.run_queue(), Status::ok);
        });
    }
    uint64_t sectors() const override { return 1 << 20; }
    bool online() const override { return true; }

    Shard& shard;
    Timer timer;
    List<BlockIo> waiting;
};

struct Files : CacheFiles {
    Files() { options.bytes = 16 << 20; }
};

struct Paced : Files, Rig {
    Paced() : Rig(static_cast<CacheFiles&>(*this)) {}

    // No two are neighbours, so each is a run of its own.
    void write_lone_page() { write(volume, 2 * page_sectors * pages_written++, page_sectors, 1); }

    MemoryDisk disk{shard, 1 << 20};
    cache::Volume& volume = cache.add_volume(disk, {.serial = 1, .pool = 1});
    uint64_t pages_written = 0;
};

TEST_CASE_METHOD(Paced, "Destage starts with one write at a time, and sends more as the cache fills",
                 "[cache]") {
    const uint64_t share = free_credits(volume.buffers(), PageLease::Purpose::write);
    const auto in_flight_at = [&](uint64_t percent) {
        while (volume.dirty_pages() * 100 < share * percent) write_lone_page();
        shard.settle();
        return disk.in_flight();
    };
    disk.stalled = true;
    CHECK(in_flight_at(48) == 0);
    CHECK(in_flight_at(52) == 1);
    CHECK(in_flight_at(72) == 16);
    CHECK(in_flight_at(92) == 256);
}

TEST_CASE_METHOD(Paced, "A flush is sent over many turns, so that hosts are served between them", "[cache]") {
    disk.stalled = true;
    while (pages_written < 200) write_lone_page();
    start(volume, {.operation = Operation::flush});
    shard.finish_turn();
    CHECK(disk.in_flight() == 8);
    shard.settle();
    CHECK(disk.in_flight() == 200);
}

TEST_CASE_METHOD(Paced, "A writer that outruns a back end which answers in lumps is slowed evenly",
                 "[cache]") {
    constexpr uint64_t sectors = 128;
    LumpyDisk lumpy(shard);
    cache::Volume& slow = cache.add_volume(lumpy, {.serial = 2, .pool = 1});
    const size_t share = free_credits(slow.buffers(), PageLease::Purpose::write);
    std::vector<Nanos> waits;
    for (uint64_t i = 0; i < 2000; ++i) {
        const Nanos began = shard.now();
        write(slow, i * sectors, sectors, 1);
        if (i >= 1000) waits.push_back(shard.now() - began);
    }
    CHECK(std::ranges::max(waits) < LumpyDisk::period / 10);

    REQUIRE(flush(slow) == Status::ok);
    CHECK(free_credits(slow.buffers(), PageLease::Purpose::write) == share);
}

}  // namespace
}  // namespace svc::test
