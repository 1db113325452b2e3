// A device made of equal units, extents or map chunks, that lie on other devices. It cuts requests at unit
// boundaries. Pieces are claimed one at a time, so a request larger than the whole pool still finishes.
#pragma once

#include <functional>
#include <vector>

#include "core/block_device.h"
#include "core/pool.h"
#include "vdisk/placement.h"

namespace svc::vdisk {

class ExtentMap final : public BlockDevice {
public:
    struct Location {
        BlockDevice* device;
        uint64_t sector;
    };
    // Gives the place of an mdisk's unit 0.
    using Resolver = std::function<Location(uint64_t mdisk)>;

    ExtentMap(RunQueue& run_queue, Pool<BlockIo>& pieces, uint64_t unit_sectors)
        : run_queue_(run_queue), pieces_(pieces), unit_sectors_(unit_sectors) {}

    // Safe under I/O if the units that were there keep their places.
    void assign(const StripedRuns& runs, const Resolver& resolve);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return units_ * unit_sectors_; }
    bool online() const override;
    bool is_stalled() const override;

    const StandIn* stand_in = nullptr;  // For all its requests.

private:
    struct Run {
        uint64_t first_unit;
        std::vector<Location> members;
    };

    Location locate(uint64_t sector) const;
    void send_remaining(BlockIo& io);
    void send_piece(BlockIo& io);
    void on_piece_done(BlockIo& io, BlockIo& piece);

    RunQueue& run_queue_;
    Pool<BlockIo>& pieces_;
    uint64_t unit_sectors_;
    uint64_t units_ = 0;
    std::vector<Run> runs_;
    std::vector<BlockDevice*> devices_;
};

}  // namespace svc::vdisk
