// An mdisk as a BlockDevice. Requests wait in its queue until the end of the turn, and for as long as the
// disk is busy. They are merged or cut into commands as they leave, and only then is a path chosen (Ueda,
// Nomura and Christie, "Request-based Device-mapper multipath and Dynamic load balancing").
#pragma once

#include <memory>

#include "core/meter.h"
#include "drivers/backend/aligner.h"
#include "drivers/backend/fair_queue.h"
#include "drivers/backend/multipath.h"

namespace svc::backend {

// Shared by all mdisks, so that memory follows the load and not their number.
struct MdiskPools {
    explicit MdiskPools(RunQueue& run_queue)
        : commands(run_queue, 4096), owners(run_queue, 16384), bounces(run_queue, 128) {}

    Pool<Command> commands;
    Pool<Owner> owners;
    Pool<Bounce> bounces;
    Meter meter;  // Of them all.
};

class Mdisk final : public BlockDevice, private MultipathClient {
public:
    Mdisk(RouteHost& host, MdiskPools& pools, const MdiskRecord& remembered);
    ~Mdisk() override { wait_cancel(dispatch_entry_); }

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return record.sectors; }
    bool online() const override { return multipath.online(); }
    bool is_stalled() const override { return multipath.is_stalled(); }
    uint32_t unmap_granularity_sectors() const override { return limits_.unmap_granularity_sectors; }

    void tune(const Tuning& tuning);
    MdiskStatus status() const;
    bool idle() const { return queue_.idle() && !multipath.fencing(); }

    MdiskRecord record;
    Multipath multipath;
    Meter meter;  // Of the commands that the disk has answered.

private:
    void on_finished(Command& command, Status status) override;
    void on_paths_changed() override;
    void on_long_stall() override;
    void fail_queued(bool (*is_meant)(const BlockIo&));
    void adopt_limits();

    void enqueue(BlockIo& io);
    void schedule_dispatch();
    void dispatch();
    Command* take_command();
    bool fill(Command& command, List<BlockIo>& queue);
    void merge(Command& command, List<BlockIo>& queue);
    void count(const Command& command, Status status);
    void finish_piece(Command& command, Status status);
    void finish(BlockIo& io, Status status);

    RouteHost& host_;
    Shard& shard_;
    MdiskPools& pools_;
    FairQueue queue_;
    Aligner aligner_;
    WaitEntry dispatch_entry_;
    Limits limits_;
    bool was_online_ = false;
    bool has_recalled_ = false;
    bool zeroing_refused_ = false;
    std::string controller_;
    std::vector<uint64_t> disk_actuator_starts_;
    // Keeps this mdisk moving while stalled ones hold the whole pool.
    Pool<Command> own_command_;
    uint64_t requests_ = 0;
    uint64_t commands_ = 0;
};

}  // namespace svc::backend
