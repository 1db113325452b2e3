// A cache, for requests whose data lies in ordinary memory: it leases the pages and copies. Requests reach
// the cache in their order.
#pragma once

#include <deque>

#include "core/block_device.h"
#include "core/buffer_source.h"

namespace svc {

class PlainPages final : public BlockDevice {
public:
    PlainPages(RunQueue& run_queue, BlockDevice& cache, BufferSource& buffers)
        : run_queue_(run_queue), cache_(cache), buffers_(buffers) {}

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return cache_.sectors(); }
    bool online() const override { return cache_.online(); }
    uint32_t max_atomic_sectors() const override { return cache_.max_atomic_sectors(); }

private:
    struct Twin : ListNode {
        BlockIo io;
        PageLease lease;
    };

    void admit();
    void send(BlockIo& io, Twin& twin);
    void finish(BlockIo& io, Twin& twin);

    RunQueue& run_queue_;
    BlockDevice& cache_;
    BufferSource& buffers_;
    List<BlockIo> waiting_;
    bool is_leasing_ = false;
    std::deque<Twin> twins_;
    List<Twin> idle_twins_;
};

}  // namespace svc
