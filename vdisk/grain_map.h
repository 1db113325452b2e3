// Makes new space read as zeros at once. One bit for each 256 KiB grain says whether it has been written. An
// absent grain reads as zeros, and its first write pads it with them. The data is stable before its bit is
// set, and the bit before the write completes. Grains lie at their own addresses in the device below.
#pragma once

#include <array>
#include <cstdint>

#include "core/block_device.h"
#include "core/pool.h"
#include "vdisk/activity.h"
#include "vdisk/paged_map.h"

namespace svc::vdisk {

class GrainMap final : public BlockDevice {
public:
    static constexpr uint64_t grain_sectors = (256 << 10) / sector_bytes;
    static constexpr uint64_t page_grains = 8 * MapPage::payload_bytes;
    static constexpr uint64_t map_pages_for(uint64_t sectors) {
        return divide_up(sectors, grain_sectors * page_grains);
    }

    // A request is served in steps, each over a run of grains that are all present or all absent.
    struct Job {
        BlockIo* io = nullptr;
        uint64_t begin = 0;  // This step's sectors.
        uint64_t end = 0;
        bool exclusive = false;
        bool present = false;
        uint32_t pending = 0;
        RangeHold hold;
        PagedMap::Request map_request;
        std::array<BlockIo, 3> children;  // Padding, data and padding, at the most.
    };

    GrainMap(RunQueue& run_queue, Pool<Job>& jobs, BlockDevice& lower, PagedMap& map)
        : run_queue_(run_queue),
          jobs_(jobs),
          lower_(lower),
          map_(map),
          lock_(run_queue),
          activity_(run_queue) {}

    void grow(uint64_t sectors);
    Activity& activity() { return activity_; }

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return sectors_; }
    bool online() const override { return lower_.online(); }
    uint32_t unmap_granularity_sectors() const override { return grain_sectors; }

private:
    void start(BlockIo& io);
    void begin_step(Job& job);
    void inspect(Job& job);
    void act(Job& job);
    void write(Job& job);
    void unmap(Job& job);
    void send(Job& job, Operation operation, uint64_t begin, uint64_t end, PageSpan data);
    void on_child_done(Job& job, const BlockIo& child);
    void store_bits(Job& job, Callback done);
    void end_step(Job& job, Status status);

    RunQueue& run_queue_;
    Pool<Job>& jobs_;
    BlockDevice& lower_;
    PagedMap& map_;
    RangeLock lock_;  // By grain; exclusive to change a bit.
    Activity activity_;
    uint64_t sectors_ = 0;
};

}  // namespace svc::vdisk
