// A disk in memory that keeps the contract of the top of a vdisk's stack: requests take effect in the order
// of their submission, however long they are held.
#pragma once

#include <deque>

#include "tests/support/memory_disk.h"

namespace svc::test {

class OrderedDisk final : public MemoryDisk {
public:
    struct Request {
        Operation operation;
        uint64_t sector, sectors;
        bool fua;

        bool operator==(const Request&) const = default;
    };

    OrderedDisk(TestShard& shard, uint64_t sectors) : MemoryDisk(shard, sectors), shard_(shard) {}

    void submit(BlockIo& io) override;
    uint32_t max_atomic_sectors() const override { return atomic_sectors; }
    uint32_t unmap_granularity_sectors() const override { return grain_sectors; }
    bool has_write_cache() const override { return cached; }

    // From `hold` until `release`, only `step` serves a request, the oldest.
    void hold() { holding_ = true; }
    void step();
    void release();
    size_t held() const { return queue_.size(); }

    uint32_t atomic_sectors = 128;
    uint32_t grain_sectors = 512;
    bool cached = true;
    std::vector<Request> requests;  // All that were submitted.

private:
    void serve(BlockIo& io);

    TestShard& shard_;
    bool holding_ = false;
    std::deque<BlockIo*> queue_;
};

}  // namespace svc::test
