// A cache over disks in memory, which can be killed and started again, and a host's way to use it.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/cache.h"
#include "tests/support/fake_link.h"
#include "tests/support/memory_disk.h"

namespace svc::test {

// What outlasts the process: the files, and the numbers that management keeps.
struct CacheFiles {
    CacheFiles();
    CacheFiles(const CacheFiles&) = delete;
    CacheFiles& operator=(const CacheFiles&) = delete;
    ~CacheFiles();

    std::string folder;
    cache::CacheMemory::Options options;
};

using Bytes = std::vector<std::byte>;

// One run of the process. Destroying it is `kill -9`.
struct Rig {
    struct Outcome {
        Status status;
        Bytes data;
        bool mapped;
        uint64_t sectors;
    };
    struct Request {
        Operation operation = Operation::read;
        uint64_t sector = 0;
        uint64_t sectors = 0;
        Bytes data;
        bool fua = false;
        std::function<void(Request&)>
            submitting;  // Runs once it has its pages, just before the cache sees it.
        std::function<void(Outcome)> done;
    };

    using Answer = std::shared_ptr<std::optional<Outcome>>;

    explicit Rig(CacheFiles& files, uint64_t seed = 1, bool paired = false);

    void start(cache::Volume& volume, Request request);
    Answer begin(cache::Volume& volume, Request request);
    Answer begin_write(cache::Volume& volume, uint64_t sector, uint64_t sectors, uint8_t fill);
    Outcome run(cache::Volume& volume, Request request);
    Status write(cache::Volume& volume, uint64_t sector, uint64_t sectors, uint8_t fill, bool fua = false);
    Bytes read(cache::Volume& volume, uint64_t sector, uint64_t sectors);
    Status flush(cache::Volume& volume) { return run(volume, {.operation = Operation::flush}).status; }
    std::vector<uint64_t> recover();  // Returns the corrupt vdisks.

    struct Command {
        Request request;
        cache::Volume* volume;
        PageLease lease;
        BlockIo io;
    };
    void submit(std::list<Command>::iterator command);

    TestShard shard;
    FakeLink link{shard};
    cache::CacheMemory memory;
    cache::Cache cache;
    std::list<Command> commands;
    cache::CacheMemory::Options& stored;
};

// A `done` for a volume, which keeps what it was told.
struct Result {
    operator cache::Volume::Done() const {
        return [kept = status](Status told) { *kept = told; };
    }
    bool is(Status expected) const { return *status == expected; }
    bool came() const { return status->has_value(); }

    std::shared_ptr<std::optional<Status>> status = std::make_shared<std::optional<Status>>();
};

inline bool ended(const Rig::Answer& answer, Status status) {
    return answer->has_value() && answer->value().status == status;
}

inline Bytes filled(uint64_t sectors, uint8_t fill) { return Bytes(sectors * sector_bytes, std::byte{fill}); }

// How many single pages can be leased at once.
size_t free_credits(BufferSource& buffers, PageLease::Purpose purpose);

}  // namespace svc::test
