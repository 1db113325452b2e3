// A sparse disk in memory that keeps the contract of a device below the cache. It can be slow, complete out
// of order, fail, and lose power.
#pragma once

#include <array>
#include <functional>
#include <list>
#include <memory>
#include <unordered_map>

#include "core/block_device.h"
#include "tests/support/test_shard.h"

namespace svc::test {

// What outlasts a power cut.
struct Medium {
    using Sector = std::array<std::byte, sector_bytes>;

    Sector read(uint64_t sector) const;

    std::byte background{};  // What was never written, or was discarded, is filled with this.
    std::unordered_map<uint64_t, Sector> written;
};

class MemoryDisk : public BlockDevice {
public:
    MemoryDisk(TestShard& shard, uint64_t sectors, std::shared_ptr<Medium> kept = std::make_shared<Medium>())
        : medium(std::move(kept)), shard_(shard), sectors_(sectors) {}

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return sectors_; }
    bool online() const override { return is_online; }
    uint32_t max_atomic_sectors() const override { return max_io_sectors; }

    void resize(uint64_t sectors) { sectors_ = sectors; }
    // Requests in flight never complete, and some sectors of each write land.
    void lose_power();
    size_t in_flight() const { return pending_.size(); }

    std::shared_ptr<Medium> medium;
    bool is_online = true;
    bool stalled = false;                         // Nothing completes while this is set.
    Nanos max_latency = 0;                        // Each request takes a random time up to this.
    std::function<Status(const BlockIo&)> fault;  // Asked at completion. Some sectors of a failed write land.
    uint64_t reads = 0;
    uint64_t writes = 0;

private:
    struct Pending {
        Pending(Shard& shard, BlockIo& request) : io(request), timer(shard) {}
        BlockIo& io;
        Timer timer;
    };

    void finish(std::list<Pending>::iterator pending);
    void apply(BlockIo& io, bool torn);

    TestShard& shard_;
    uint64_t sectors_;
    std::list<Pending> pending_;
};

}  // namespace svc::test
