// A BlockDevice of another shard, made usable on this one. Requests arrive there in their order.
#pragma once

#include <atomic>
#include <deque>

#include "core/block_device.h"
#include "core/courier.h"

namespace svc {

// What all bridges from one shard to another share.
class Causeway {
public:
    Causeway(Mesh& mesh, uint32_t near, uint32_t far)
        : there_(mesh.courier(near, far)), back_(mesh.courier(far, near)) {}

private:
    friend class Bridge;

    void carry(BlockIo& io, BlockDevice& device);
    void submit_twin(BlockIo& io, BlockDevice& device);
    void answer(BlockIo& io, Status status);

    Courier& there_;
    Courier& back_;
    // The far shard's. The layers above bound how many requests are in flight.
    std::deque<BlockIo> twins_;
    List<BlockIo> idle_twins_;
};

class Bridge final : public BlockDevice {
public:
    // On the far shard, as is `refresh`. The rest is for the near one.
    Bridge(Causeway& causeway, BlockDevice& device) : causeway_(causeway), device_(device) { refresh(); }

    // Call it whenever the device's answers to the questions below may have changed.
    void refresh();

    void submit(BlockIo& io) override { causeway_.carry(io, device_); }
    uint64_t sectors() const override { return sectors_; }
    bool online() const override { return online_; }
    uint32_t max_atomic_sectors() const override { return max_atomic_sectors_; }
    uint32_t unmap_granularity_sectors() const override { return unmap_granularity_sectors_; }
    bool is_sparse() const override { return sparse_; }
    Reserved reserve(uint64_t /*sector*/, uint64_t /*sectors*/, PageSpan /*data*/) override {
        return sparse_ ? Reserved::must_wait : Reserved::unneeded;
    }

private:
    Causeway& causeway_;
    BlockDevice& device_;
    std::atomic<uint32_t> max_atomic_sectors_ = 0;
    std::atomic<uint64_t> sectors_ = 0;
    std::atomic<uint32_t> unmap_granularity_sectors_ = 0;
    std::atomic<bool> online_ = false;
    std::atomic<bool> sparse_ = false;
};

}  // namespace svc
