// Makes a write of many sectors all or nothing, through power loss too. The data goes to a journal, a record
// commits it, the data is written in place, and the record is erased. A record that is found at start, or
// left by an error, is replayed before any request for its range passes.
#pragma once

#include <cstdint>

#include "core/block_device.h"
#include "core/page_buffer.h"
#include "core/pool.h"
#include "core/shard.h"
#include "vdisk/activity.h"

namespace svc::vdisk {

class AtomicJournal final : public BlockDevice {
public:
    struct Workspace {
        PageBuffer buffer{max_io_pages};  // The record, then room for its data.
        BlockIo io;
    };

    struct Options {
        uint32_t max_sectors = 0;
        uint64_t stamp = 0;
        uint64_t vdisk = 0;  // Its serial, for events.
    };

    // The journal takes this much from the start of `store`.
    static constexpr uint64_t sectors_for(uint32_t max_sectors) { return page_sectors + max_sectors; }

    AtomicJournal(Shard& shard, Pool<Workspace>& workspaces, BlockDevice& lower, BlockDevice& store,
                  const Options& options);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return lower_.sectors(); }
    bool online() const override { return lower_.online() && store_.online(); }
    uint32_t max_atomic_sectors() const override { return options_.max_sectors; }
    uint32_t unmap_granularity_sectors() const override { return lower_.unmap_granularity_sectors(); }

    // Of the requests that need the journal.
    Activity& activity() { return activity_; }
    // The next request looks for a record, as after a start.
    void forget() { doubtful_ = {0, UINT64_MAX}; }

private:
    using Step = void (AtomicJournal::*)();

    bool needs_replay(const BlockIo& io) const;
    void take_turn(BlockIo& io);
    void proceed();
    void end_turn(Status status);
    void run(BlockDevice& device, Operation operation, uint64_t sector, PageSpan data, Step next);
    void on_step_done();
    void on_replay_failed(Status status);

    void check_record();
    void check_data();
    void give_up(const char* why);
    void write_data();
    void write_record();
    void write_in_place();
    void erase_record();
    void on_erased();

    Shard& shard_;
    Pool<Workspace>& workspaces_;
    BlockDevice& lower_;
    BlockDevice& store_;
    Options options_;
    Activity activity_;
    // A record may be stored, for some of these sectors.
    struct Range {
        uint64_t begin = 0;
        uint64_t end = 0;
    } doubtful_{0, UINT64_MAX};

    // The rest belongs to the request whose turn it is.
    WaitChannel turn_;
    BlockIo* io_ = nullptr;
    Workspace* workspace_ = nullptr;
    Step next_ = nullptr;
    bool replaying_ = false;
    uint32_t failed_reads_ = 0;
    Timer retry_timer_;
    uint64_t sector_ = 0;
    PageSpan data_;
};

}  // namespace svc::vdisk
