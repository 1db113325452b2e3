// A replica, as its hosts see it. A secondary refuses their writes, and a synchronous primary sends each to
// the other system as it passes it to the cache, so that both have them in one order.
#pragma once

#include "vdisk/exchange.h"

namespace svc::vdisk {

class Session;

class Front final : public BlockDevice, public std::enable_shared_from_this<Front> {
public:
    Front(Exchange& exchange, uint64_t vdisk, BlockDevice& cache, BlockDevice& plain)
        : exchange_(exchange),
          vdisk_(vdisk),
          cache_(cache),
          plain_(plain),
          ended_(exchange.shard.run_queue(), 0) {}

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return cache_.sectors(); }
    bool online() const override { return cache_.online(); }
    uint32_t max_atomic_sectors() const override { return cache_.max_atomic_sectors(); }
    uint32_t unmap_granularity_sectors() const override { return cache_.unmap_granularity_sectors(); }
    bool has_write_cache() const override { return cache_.has_write_cache(); }

    // Remote copy's own requests, which reach the cache in their order. Only a query changes the stretch.
    Task<Stretch> perform(Access access, bool fua = false);
    // Until the writes, and the own requests, that are in flight now have ended.
    Task<> outlast();
    bool is_idle() const { return in_flight_.empty(); }
    void close() { is_closed_ = true; }

    std::shared_ptr<Session> stream;  // That which gets hosts' writes, if any.
    uint32_t member = 0;

private:
    struct Entry : ListNode {
        uint64_t number = 0;
    };

    void begin(Entry& entry);
    void end(Entry& entry);
    Task<> change(BlockIo& io);

    Exchange& exchange_;
    uint64_t vdisk_;
    BlockDevice& cache_;
    BlockDevice& plain_;
    List<Entry> in_flight_;
    uint64_t begun_ = 0;
    uint32_t own_changes_ = 0;  // Among those.
    List<BlockIo> held_;        // Hosts' requests that wait for them.
    WaitChannel ended_;
    bool is_closed_ = false;
};

}  // namespace svc::vdisk
