#include <catch2/catch.hpp>
#include <filesystem>

#include "tests/unit/cache/rig.h"

namespace svc::test {
namespace {

using Catch::Contains;
using Serials = std::vector<uint64_t>;
constexpr uint64_t min_bytes = cache::CacheMemory::min_bytes;

struct SlicedFiles : CacheFiles {
    SlicedFiles() {
        options.bytes = 2 * min_bytes + 3 * page_bytes;
        options.slices = 2;
    }
};

// Vdisk 1 is at home in the first slice, and vdisk 2 in the second.
struct SlicedNode : Rig {
    explicit SlicedNode(CacheFiles& files) : Rig(files) {}

    // Stops after that many calls, as a kill would.
    void recover_both(Serials& recorded, size_t calls = SIZE_MAX) {
        Serials corrupt;
        const auto examine = [&corrupt](cache::Cache& home) {
            const cache::Cache::Findings found = home.examine();
            CHECK(found.strangers.empty());
            corrupt.insert(corrupt.end(), found.corrupt.begin(), found.corrupt.end());
        };
        const std::vector<std::function<void()>> steps{
            [&] { examine(cache); },
            [&] { examine(other); },
            [&] { recorded = corrupt.empty() ? recorded : corrupt; },
            [&] { other.discard_unsound(); },
            [&] { cache.discard_unsound(); },
            [&] { memory.end_recovery(); },
            [&] { stored.floor = memory.floor(); },
            [&] { other.adopt_sound(); },
            [&] { cache.adopt_sound(); }};
        for (size_t i = 0; i < std::min(calls, steps.size()); ++i) steps[i]();
    }

    void lose_power() const {
        memory.dump();
        memory.remove();
    }

    cache::Cache other{shard, memory, 1};
    MemoryDisk first_disk{shard, 1 << 15};
    MemoryDisk second_disk{shard, 1 << 15};
    cache::Volume& first = cache.add_volume(first_disk, {.serial = 1});
    cache::Volume& second = other.add_volume(second_disk, {.serial = 2});
};

uint32_t dirty_frame(const cache::CacheSlice& slice) {
    uint32_t frame = 0;
    while (slice.descriptor(frame).sequence == 0) ++frame;
    return frame;
}

TEST_CASE("Slices cover the pages, and none is too small", "[slices]") {
    const auto [wish, granted] = GENERATE(table<uint32_t, uint32_t>({{1, 1}, {2, 2}, {3, 3}, {64, 3}}));
    CacheFiles files;
    files.options.bytes = 4 * min_bytes - page_bytes;
    files.options.slices = wish;
    const Rig rig(files);
    REQUIRE(rig.memory.slices() == granted);
    const std::byte* next = rig.memory.pages().data();
    for (uint32_t number = 0; number < granted; ++number) {
        const cache::CacheSlice& slice = rig.memory.slice(number);
        CHECK(slice.frame(0) == next);
        CHECK(slice.frame_count() >= min_bytes / page_bytes);
        CHECK(reinterpret_cast<uintptr_t>(&slice.descriptor(0)) % 128 == 0);
        next = slice.frame(slice.frame_count());
    }
    CHECK(next == rig.memory.pages().data() + files.options.bytes);
}

TEST_CASE("Each slice keeps its whole writes, wherever recovery is cut short", "[slices]") {
    const bool dumped = GENERATE(false, true);
    const bool dumped_again = GENERATE(false, true);
    const size_t calls = GENERATE(range(0U, 10U));
    SlicedFiles files;
    {
        SlicedNode node(files);
        node.write(node.first, 0, 16, 0xaa);
        for (const uint8_t fill : {1, 2, 0xbb}) node.write(node.second, 0, 24, fill);
        node.memory.slice(0).describe(900, 1, 0, cache::all_sectors);
        node.memory.slice(1).describe(900, 2, 0, cache::all_sectors);
        if (dumped) node.lose_power();
    }
    Serials corrupt;
    {
        SlicedNode node(files);
        node.recover_both(corrupt, calls);
        if (dumped_again) node.lose_power();
    }
    SlicedNode node(files);
    node.recover_both(corrupt);
    CHECK(corrupt.empty());
    CHECK(node.cache.dirty_pages() == 2);
    CHECK(node.other.dirty_pages() == 3);
    CHECK(node.read(node.first, 0, 16) == filled(16, 0xaa));
    CHECK(node.read(node.second, 0, 24) == filled(24, 0xbb));
    CHECK_FALSE(std::filesystem::exists(files.options.dump_path));
}

TEST_CASE("Damage in one slice is recorded, wherever recovery is cut short, and spares the other",
          "[slices]") {
    const bool in_descriptor = GENERATE(false, true);
    const size_t calls = GENERATE(range(0U, 10U));
    SlicedFiles files;
    {
        SlicedNode node(files);
        node.write(node.first, 0, 8, 0xaa);
        node.write(node.second, 0, 8, 0xbb);
        cache::CacheSlice& slice = node.memory.slice(1);
        if (in_descriptor)
            slice.spoil(dirty_frame(slice));
        else
            slice.frame(dirty_frame(slice))[100] ^= std::byte{1};
        node.lose_power();
    }
    Serials corrupt;
    SlicedNode(files).recover_both(corrupt, calls);
    SlicedNode node(files);
    node.recover_both(corrupt);
    CHECK(corrupt == Serials{2});
    CHECK(node.read(node.first, 0, 8) == filled(8, 0xaa));
}

TEST_CASE("An old copy is refused, even if only a later slice was written since", "[slices]") {
    SlicedFiles files;
    const bool dumped = GENERATE(false, true);
    const std::string path = dumped ? files.options.dump_path : files.options.memory_path;
    Serials corrupt;
    for (const uint8_t fill : {0xaa, 0xbb}) {
        SlicedNode node(files);
        node.recover_both(corrupt);
        node.write(node.second, 0, 8, fill);
        if (dumped) node.lose_power();
        if (fill == 0xaa) std::filesystem::copy(path, path + ".old");
    }
    std::filesystem::rename(path + ".old", path);
    CHECK_THROWS_WITH(SlicedNode(files), Contains("is an old copy"));
}

TEST_CASE("Writes from another run are noticed in any slice", "[slices]") {
    SlicedFiles files;
    {
        SlicedNode node(files);
        node.write(node.second, 0, 8, 0xaa);
    }
    files.options.dirty_id = 0;
    CHECK_THROWS_WITH(SlicedNode(files), Contains("another run"));
}

TEST_CASE("A cache keeps its slices until a clean stop, and a pair refuses them", "[slices]") {
    SlicedFiles files;
    {
        const SlicedNode node(files);
        if (GENERATE(false, true)) node.lose_power();
    }
    files.options.slices = 1;
    CHECK_THROWS_WITH(Rig(files, 1, true), Contains("run the node alone and stop it cleanly"));
    {
        Rig rig(files);
        CHECK(rig.memory.slices() == 2);
        rig.memory.end_recovery();
        rig.memory.remove();
    }
    files.options.dirty_id = 0;
    CHECK(Rig(files, 2, true).memory.slices() == 1);
}

TEST_CASE("Pages of a vdisk that has moved to another slice are reported, and kept so far", "[slices]") {
    SlicedFiles files;
    {
        SlicedNode node(files);
        node.write(node.first, 0, 8, 0xaa);
    }
    CHECK(Rig(files).cache.examine().strangers == Serials{1});
    Serials corrupt;
    SlicedNode node(files);
    node.recover_both(corrupt);
    CHECK(node.read(node.first, 0, 8) == filled(8, 0xaa));
}

}  // namespace
}  // namespace svc::test
