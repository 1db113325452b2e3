#include <fcntl.h>

#include <catch2/catch.hpp>
#include <filesystem>

#include "core/error.h"
#include "tests/unit/cache/rig.h"

namespace svc::test {
namespace {

using Catch::Contains;

struct RecoveringNode : Rig {
    using Rig::Rig;

    uint32_t dirty_frame() const {
        uint32_t frame = 0;
        while (memory.slice(0).descriptor(frame).sequence == 0) ++frame;
        return frame;
    }

    MemoryDisk first_disk{shard, 4096};
    MemoryDisk second_disk{shard, 4096};
    cache::Volume& first = cache.add_volume(first_disk, {.serial = 1});
    cache::Volume& second = cache.add_volume(second_disk, {.serial = 2});
};

void overwrite(const std::string& path, off_t offset, uint8_t value) {
    const FileDescriptor file(open(path.c_str(), O_WRONLY));
    REQUIRE(pwrite(file.get(), &value, 1, offset) == 1);
}

TEST_CASE("A write that was killed before its commit leaves the old data", "[recovery]") {
    CacheFiles files;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 16, 0xaa);
        node.memory.slice(0).describe(900, 1, 0, cache::all_sectors);
    }
    for (int restart = 0; restart < 2; ++restart) {
        RecoveringNode node(files);
        CHECK(node.recover().empty());
        CHECK(node.read(node.first, 0, 16) == filled(16, 0xaa));
        node.write(node.second, 0, 8, 1);  // Takes the number of the write that never committed.
    }
}

TEST_CASE("A write that was killed just after its commit wins over the version before", "[recovery]") {
    CacheFiles files;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 8, 0xaa);
        node.memory.slice(0).describe(900, 1, 0, cache::all_sectors);
        node.memory.slice(0).commit();
    }
    {
        RecoveringNode node(files);
        node.recover();
        CHECK(node.read(node.first, 0, 8) == filled(8, 0));
        node.flush(node.first);
    }
    RecoveringNode node(files);
    node.recover();
    CHECK(node.cache.dirty_pages() == 0);
}

TEST_CASE("A page that fails its checksum takes its own vdisk offline", "[recovery]") {
    CacheFiles files;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 8, 0xaa);
        node.memory.slice(0).frame(node.dirty_frame())[100] ^= std::byte{1};
        node.write(node.second, 0, 8, 0xbb);
    }
    RecoveringNode node(files);
    CHECK(node.recover() == std::vector<uint64_t>{1});
    CHECK(node.run(node.first, {Operation::read, 0, 8}).status == Status::offline);
    CHECK(node.read(node.second, 0, 8) == filled(8, 0xbb));
}

TEST_CASE("A damaged descriptor takes every vdisk offline, as it could be any one's", "[recovery]") {
    CacheFiles files;
    uint32_t frame = 0;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 8, 0xaa);
        frame = node.dirty_frame();
    }
    overwrite(files.options.memory_path,
              static_cast<off_t>(round_up(sizeof(cache::Header), page_bytes) +
                                 frame * sizeof(cache::Descriptor) + offsetof(cache::Descriptor, vdisk)),
              9);
    CHECK(RecoveringNode(files).recover() == std::vector<uint64_t>{1, 2});
}

TEST_CASE("Pages of a vdisk that no longer exists are dropped", "[recovery]") {
    CacheFiles files;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 8, 0xaa);
    }
    Rig rig(files);
    CHECK(rig.recover().empty());
    CHECK(rig.cache.busy_pages() == 0);
}

TEST_CASE("Cache files that cannot be trusted are refused, and left as they are", "[recovery]") {
    CacheFiles files;
    const bool dumped = GENERATE(false, true);
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 8, 0xaa);
        if (dumped) {
            node.memory.dump();
            node.memory.remove();
        }
    }
    const std::string path = dumped ? files.options.dump_path : files.options.memory_path;
    SECTION("a newer format") {
        overwrite(path, offsetof(cache::Header, version), 2);
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("has format 2"));
        overwrite(path, offsetof(cache::Header, version), 1);
    }
    SECTION("a damaged header") {
        overwrite(path, offsetof(cache::Header, frames), 1);
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("is damaged"));
        overwrite(path, offsetof(cache::Header, frames), 0);
    }
    SECTION("one from another run") {
        files.options.dirty_id += 2;
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("another run"));
        files.options.dirty_id -= 2;
    }
    RecoveringNode node(files);
    CHECK_FALSE(node.memory.lost());
    node.recover();
    CHECK(node.read(node.first, 0, 8) == filled(8, 0xaa));
    CHECK(access(files.options.dump_path.c_str(), F_OK) != 0);
}

TEST_CASE("The writes in a dump are never lost in silence", "[recovery]") {
    CacheFiles files;
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 80, 0xaa);
        node.memory.dump();
        node.memory.remove();
    }
    const std::string& dump = files.options.dump_path;
    SECTION("if it is cut short") {
        REQUIRE(truncate(dump.c_str(), 10'000) == 0);
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("cut short"));
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("cut short"));
    }
    SECTION("if the number of its last write is damaged") {
        overwrite(dump, offsetof(cache::Header, slices), 0);
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("is damaged"));
    }
    SECTION("if a descriptor is wiped") {
        for (size_t i = 0; i < sizeof(cache::Descriptor); ++i)
            overwrite(dump, static_cast<off_t>(sizeof(cache::Header) + i), 0);
        CHECK(RecoveringNode(files).recover() == std::vector<uint64_t>{1, 2});
    }
    SECTION("if a start fails before recovery, and power fails after that") {
        RecoveringNode(files).memory.remove();
        RecoveringNode node(files);
        node.recover();
        CHECK(node.read(node.first, 0, 80) == filled(80, 0xaa));
    }
}

TEST_CASE("An old copy of a dump is refused, even if nothing was cached since", "[recovery]") {
    CacheFiles files;
    const std::string& dump = files.options.dump_path;
    {
        RecoveringNode node(files);
        node.recover();
        node.write(node.first, 0, 8, 0xaa);
        node.memory.dump();
        node.memory.remove();
    }
    std::filesystem::copy(dump, dump + ".old");
    {
        RecoveringNode node(files);
        node.recover();
        node.run(node.first, {Operation::unmap, 0, 8});
        node.memory.remove();
    }
    std::filesystem::rename(dump + ".old", dump);
    CHECK_THROWS_WITH(RecoveringNode(files), Contains("is an old copy"));

    // The floor outlasts that cache, and must not count against the next, even before it is stored again.
    std::filesystem::remove(dump);
    {
        const RecoveringNode node(files, 2);
        CHECK(node.memory.lost());
        node.memory.dump();
        node.memory.remove();
    }
    CHECK_FALSE(RecoveringNode(files, 3).memory.lost());
}

TEST_CASE("For a pair, cache files that cannot be trusted are set aside", "[recovery]") {
    CacheFiles files;
    files.options.set_aside = true;
    const bool dumped = GENERATE(false, true);
    {
        RecoveringNode node(files);
        node.write(node.first, 0, 80, 0xaa);
        if (dumped) {
            node.memory.dump();
            node.memory.remove();
        }
    }
    const std::string path = dumped ? files.options.dump_path : files.options.memory_path;
    std::string why;
    SECTION("but not a newer format") {
        overwrite(path, offsetof(cache::Header, version), 2);
        CHECK_THROWS_WITH(RecoveringNode(files), Contains("has format 2"));
        return;
    }
    SECTION("a damaged header") {
        overwrite(path, offsetof(cache::Header, frames), 1);
        why = "is damaged";
    }
    SECTION("a torn one") {
        REQUIRE(truncate(path.c_str(), 10'000) == 0);
        why = "cut short";
    }
    SECTION("one from another run") {
        files.options.dirty_id += 2;
        why = "another run";
    }
    SECTION("an old copy") {
        files.options.floor = 2;
        why = "an old copy";
    }
    const uintmax_t size = std::filesystem::file_size(path);
    {
        RecoveringNode node(files, 2);
        CHECK(node.memory.lost());
        const std::string& reason = node.memory.set_aside_reason();
        REQUIRE_THAT(reason, Contains(why) && Contains(path + ".aside-"));
        const size_t name = reason.find(path + ".aside-");
        CHECK(std::filesystem::file_size(reason.substr(name, reason.find(' ', name) - name)) == size);
        CHECK(node.recover().empty());
        CHECK(node.cache.busy_pages() == 0);
    }
    const RecoveringNode node(files, 3);
    CHECK_FALSE(node.memory.lost());
    CHECK(node.memory.set_aside_reason().empty());
}

TEST_CASE("A cache that is kept keeps its size, and one that is gone is reported", "[recovery]") {
    CacheFiles files;
    CHECK_FALSE(RecoveringNode(files).memory.lost());
    files.options.bytes *= 2;
    {
        const RecoveringNode node(files);
        CHECK(node.memory.slice(0).frame_count() == 1024);
        node.memory.remove();
    }
    const RecoveringNode node(files, 2);
    CHECK(node.memory.lost());
    CHECK(node.memory.slice(0).frame_count() == 2048);
}

}  // namespace
}  // namespace svc::test
