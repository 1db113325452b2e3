// The whole back end on real files, through io_uring; and what it makes of text and sense data.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <thread>

#include "core/crc32c.h"
#include "core/error.h"
#include "drivers/backend/backend.h"
#include "drivers/backend/iscsi_url.h"
#include "drivers/backend/outcome.h"
#include "tests/unit/backend/real_node.h"

namespace svc::backend::test {
namespace {

using Catch::Contains;

MdiskRecord label_first(const Folder& folder) { return Node(folder).backend.manage(1, 16 << 20); }

void overwrite(const fs::path& file, std::streamoff offset, std::span<const std::byte> bytes) {
    std::fstream(file).seekp(offset).write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

}  // namespace

TEST_CASE("Files hold what was written, on disk and in memory, and keep the space that they were given") {
    const Folder folder(GENERATE(fs::temp_directory_path(), fs::path("/dev/shm")));
    const bool preallocated = GENERATE(false, true);
    const fs::path file = folder.make("a.img");
    const FileDescriptor descriptor(open(file.c_str(), O_RDWR));
    if (preallocated) REQUIRE(posix_fallocate(descriptor.get(), 0, disk_bytes) == 0);
    Node node(folder);
    CHECK(node.backend.probe(1).empty());
    node.backend.manage(1, 16 << 20);
    std::optional<VerifiedLoad> load;
    node.reactor.call([&] { load.emplace(node.backend.device(1), 1); });
    CHECK(node.eventually([&] { return load->completed > 500 || load->stopped(); }));
    node.reactor.call([&] { load->stop(); });
    REQUIRE(node.eventually([&] { return load->stopped(); }));
    CHECK((load->errors == 0 && load->wrong_sectors == 0));
    struct stat status {};
    fstat(descriptor.get(), &status);
    CHECK((status.st_blocks * sector_bytes >= std::streamoff{disk_bytes}) == preallocated);
}

TEST_CASE("A managed file is found by its label under any name, and returns by itself") {
    const Folder folder;
    const fs::path file = folder.make("a.img");
    const MdiskRecord record = label_first(folder);
    fs::rename(file, folder.path / "away");
    Node node(folder, {record});
    CHECK(node.status().state == MdiskState::offline);
    fs::rename(folder.path / "away", folder.path / "b.img");
    REQUIRE(node.becomes(MdiskState::online));
    fs::rename(folder.path / "b.img", folder.path / "c.img");
    CHECK(node.eventually([&] { return node.backend.status(1).name.ends_with("c.img"); }));
    CHECK(node.becomes(MdiskState::online));
    CHECK(node.backend.rescan().empty());
    fs::remove(folder.path / "c.img");
    CHECK(node.becomes(MdiskState::offline));
}

TEST_CASE("The back end tells when an mdisk comes and when it goes") {
    const Folder folder;
    const fs::path file = folder.make("a.img");
    const MdiskRecord record = label_first(folder);
    fs::rename(file, folder.path / "away");
    Node node(folder, {record});
    node.reactor.call([&] { node.availability_changes = 0; });
    const auto is_told = [&](bool online) {
        return node.eventually([&] {
            return std::exchange(node.availability_changes, 0) > 0 &&
                   node.backend.device(1).online() == online;
        });
    };
    fs::rename(folder.path / "away", file);
    REQUIRE(is_told(true));
    fs::remove(file);
    CHECK(is_told(false));
}

TEST_CASE("A copy of a managed file is not taken for it, unless the admin says so") {
    const Folder folder;
    const fs::path file = folder.make("b.img");
    MdiskRecord record = label_first(folder);
    fs::copy_file(file, folder.path / "a.img");
    {
        Node node(folder, {record});
        CHECK(node.status().name == file);
        REQUIRE(node.found.size() == 1);
        CHECK_THAT(node.backend.probe(2), Contains("another mdisk"));
        CHECK_THROWS_AS(node.backend.accept_copy(1), Error);
    }
    fs::remove(file);
    {
        Node node(folder, {record});
        CHECK(node.found.empty());
        CHECK_THAT(node.status().reason, Contains("a.img") && Contains("-acceptcopy"));
        record = node.backend.accept_copy(1);
        CHECK(node.status().state == MdiskState::online);
    }
    CHECK(Node(folder, {record}).status().state == MdiskState::online);
}

TEST_CASE("A managed file that has shrunk, or whose label is damaged or newer, stays offline and says why") {
    const Folder folder;
    const fs::path file = folder.make("a.img");
    const MdiskRecord record = label_first(folder);
    std::string expected = "does not have the mdisk's label";
    SECTION("shrunk") {
        fs::resize_file(file, disk_bytes - page_bytes);
        expected = "shrunk";
    }
    SECTION("damaged") { overwrite(file, 300, std::array{std::byte{1}}); }
    SECTION("newer") {
        std::array<std::byte, sector_bytes> label{};
        std::ifstream(file).read(reinterpret_cast<char*>(label.data()), label.size());
        label[16] = std::byte{2};
        std::fill_n(&label[20], 4, std::byte{});
        overwrite(file, 0, label);
        const uint32_t checksum = crc32c(label);
        overwrite(file, 20, std::as_bytes(std::span(&checksum, 1)));
        expected = "newer";
    }
    Node node(folder, {record});
    CHECK(node.status().state == MdiskState::offline);
    CHECK_THAT(node.status().reason, Contains(expected));
}

TEST_CASE("What a disk holds is recognised, and only a disk in use is locked") {
    const Folder folder;
    const fs::path file = folder.make("a.img");
    REQUIRE(std::system(("/sbin/mkfs.ext4 -q " + file.string()).c_str()) == 0);
    Node node(folder);
    CHECK(node.backend.probe(1) == "a file system (ext4)");
    CHECK_FALSE(is_locked(file));
    node.backend.manage(1, 16 << 20);
    CHECK(is_locked(file));
    {
        Node other(folder, {}, 8);
        CHECK_THAT(other.backend.probe(1), Contains("another system"));
        CHECK_THROWS_WITH(other.backend.manage(1, 16 << 20), Contains("locked"));
    }
    node.backend.release(1);
    CHECK_FALSE(is_locked(file));
    CHECK(node.backend.probe(1).empty());
    node.reactor.call([&] { node.backend.remove(1); });
    CHECK(node.backend.rescan().size() == 1);
}

TEST_CASE("A file that is kept open stays locked until the kernel has finished with our requests") {
    const Folder folder;
    const fs::path file = folder.make("memory");
    {
        Node node(folder);
        {
            const FileDescriptor descriptor(open(file.c_str(), O_RDWR));
            REQUIRE(flock(descriptor.get(), LOCK_EX) == 0);
            node.reactor.call([&] { node.backend.keep_open(descriptor.get()); });
        }
        CHECK(is_locked(file));
    }
    for (int tries = 0; tries < 30'000 && is_locked(file); ++tries) usleep(2000);
    CHECK_FALSE(is_locked(file));
}

TEST_CASE("An iSCSI URL has one name however it is typed, and its secrets are in neither that nor an error") {
    CHECK(
        IscsiUrl::parse("ISCSI://me%hunter2@Array/iqn.x/01?target_user=it&target_password=hunter2").name() ==
        "iscsi://array:3260/iqn.x/1");
    CHECK(IscsiUrl::parse("iscsi://[::1]/iqn.x/0").name() == "iscsi://[::1]:3260/iqn.x/0");
    CHECK(IscsiUrl::parse("iscsi://me%hunter2@[::1]:99/iqn.x/0").secret == "hunter2");
    for (const char* wrong :
         {"iscsi://me%hunter2@host/iqn.x", "iscsi://me%hunter2@host:0/iqn.x/1", "iscsi://me%hunter2/iqn.x/1",
          "iscsi://me:hunter2/iqn.x/1", "iscsi://me%a@hunter2@host/iqn.x/1",
          "iscsi://me%hunter2?@host/iqn.x/1", "iscsi://host/iqn.x?target_password=hunter2",
          "iscsi://host/iqn.x/-1", "iscsi://host/iqn.x/1?header_digest",
          "iscsi://host/iqn.x/1?header_digest=none&header_digest", "iscsi://::1/iqn.x/1", "nfs://host/x/1",
          "iscsi://"})
        CHECK_THROWS_WITH(check_pattern(wrong), !Contains("hunter2") && Contains("host[:port]"));
}

TEST_CASE("Sense data decides what an error means, in either format") {
    const auto [key, asc, ascq, severity] = GENERATE(table<uint8_t, uint8_t, uint8_t, Severity>({
        {1, 0x17, 0x01, Severity::ok},
        {2, 0x04, 0x01, Severity::busy},
        {2, 0x04, 0x0b, Severity::attention},
        {2, 0x3a, 0x00, Severity::lost},
        {3, 0x11, 0x00, Severity::medium},
        {4, 0x44, 0x00, Severity::hardware},
        {5, 0x25, 0x00, Severity::lost},
        {5, 0x20, 0x00, Severity::unsupported},
        {6, 0x29, 0x00, Severity::attention},
        {6, 0x38, 0x07, Severity::busy},
        {7, 0x27, 0x07, Severity::no_space},
        {7, 0x27, 0x00, Severity::failed},
    }));
    std::array<uint8_t, 18> fixed{0xf0, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, asc, ascq};
    CHECK(scsi_outcome(2, fixed).is(severity));
    CHECK(scsi_outcome(2, std::array<uint8_t, 8>{0x72, key, asc, ascq}).is(severity));
    fixed[0] = 0x71;
    CHECK(scsi_outcome(2, fixed).is(Severity::busy));
    CHECK(scsi_outcome(2, {}).is(Severity::hardware));
}

}  // namespace svc::backend::test
