// The whole back end on real paths.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <thread>

#include "drivers/backend/backend.h"
#include "tests/unit/backend/loads.h"

namespace svc::backend::test {

namespace fs = std::filesystem;

inline constexpr uint64_t disk_bytes = 8 << 20;

struct Folder {
    explicit Folder(const fs::path& parent = fs::temp_directory_path()) {
        std::string name = parent / "svcnode-test-XXXXXX";
        REQUIRE(mkdtemp(name.data()));
        path = fs::canonical(name);
    }
    ~Folder() { fs::remove_all(path); }

    fs::path make(const std::string& name) const {
        std::ofstream(path / name).close();
        fs::resize_file(path / name, disk_bytes);
        return path / name;
    }

    fs::path path;
};

// A back end on a thread of its own, with the test in management's place.
struct Node {
    Node(const Folder& folder, const std::vector<MdiskRecord>& remembered = {}, uint64_t system_id = 7)
        : Node({folder.path / "*.img"}, remembered, system_id, 0, 200 * millisecond) {}

    // `number` is its place in a cluster, or 0 for a single node.
    Node(std::vector<std::string> paths, const std::vector<MdiskRecord>& remembered, uint64_t system_id,
         uint32_t number, Nanos no_path = 100 * second)
        : backend(reactor, {.system_id = system_id,
                            .node_id = system_id + std::max(number, 1U),
                            .paths = std::move(paths),
                            .timeouts = {.io = 100 * second, .no_path = no_path, .probe = 50 * millisecond},
                            .lease = number > 0 ? &lease : nullptr,
                            .on_availability_changed = [this] { ++availability_changes; }}) {
        for (const MdiskRecord& record : remembered) backend.add(record);
        thread = std::thread([this] { reactor.run(); });
        found = backend.rescan();
        uint64_t serial = remembered.size();
        for (MdiskRecord& record : found) {
            record.serial = ++serial;
            reactor.call([&] { backend.add(record); });
        }
    }

    ~Node() {
        reactor.call_and_wait([this](Callback done) { backend.stop(done); });
        reactor.stop();
        thread.join();
    }

    MdiskStatus status(uint64_t serial = 1) {
        MdiskStatus result;
        reactor.call([&] { result = backend.status(serial); });
        return result;
    }

    bool eventually(const std::function<bool()>& condition) {
        bool holds = false;
        for (int tries = 0; !holds && tries < 30'000; ++tries, usleep(2000))
            reactor.call([&] { holds = condition(); });
        return holds;
    }

    bool becomes(MdiskState state) {
        return eventually([&] { return backend.status(1).state == state; });
    }

    SystemClock clock;
    SystemRandom random;
    svc::test::RecordedEvents events;
    Shard shard{clock, random, events};
    Reactor reactor{shard};
    Lease lease{shard};
    uint32_t availability_changes = 0;
    Backend backend;
    std::thread thread;
    std::vector<MdiskRecord> found;
};

inline bool is_locked(const fs::path& file) {
    const FileDescriptor descriptor(open(file.c_str(), O_RDONLY));
    return flock(descriptor.get(), LOCK_EX | LOCK_NB) != 0;
}

}  // namespace svc::backend::test
