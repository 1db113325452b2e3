// A thin disk in memory that holds the cache to the rules for reserving. Its reservations end with it.
#pragma once

#include <list>
#include <set>

#include "tests/support/memory_disk.h"

namespace svc::test {

class SparseDisk final : public BlockDevice {
public:
    static constexpr uint64_t grain_sectors = 64;

    // What outlasts the process.
    struct Store {
        std::shared_ptr<Medium> medium = std::make_shared<Medium>();
        std::set<uint64_t> grains;
        size_t capacity = 1000;
    };

    SparseDisk(TestShard& shard, uint64_t sectors, Store& store)
        : disk(shard, sectors, store.medium), shard_(shard), store_(store) {}

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return disk.sectors(); }
    bool online() const override { return disk.online(); }
    uint32_t max_atomic_sectors() const override { return disk.max_atomic_sectors(); }
    bool is_sparse() const override { return sparse; }
    Reserved reserve(uint64_t sector, uint64_t sectors, PageSpan data) override;

    // Ends the reserves and flushes that are waiting.
    void answer();
    size_t unanswered() const { return waiting_.size(); }

    MemoryDisk disk;
    bool sparse = true;
    bool always_waits = false;  // As behind a bridge.
    bool answers_at_once = true;
    Status refusal = Status::no_space;
    std::set<uint64_t> reserved;
    uint64_t flushes = 0;
    uint64_t reserves = 0;

private:
    std::set<uint64_t> lacking(uint64_t sector, uint64_t sectors, PageSpan data) const;
    bool claim(const std::set<uint64_t>& grains);
    bool flushing() const;

    TestShard& shard_;
    Store& store_;
    std::list<BlockIo*> waiting_;
};

}  // namespace svc::test
