// Sets the pace at which one pool's dirty pages go to the back end, and takes its vdisks in turn.
//
//   someone waits (FUA, flush, a writer with no page)   full speed
//   write-back is off                                   full speed
//   over half of the pool's share is dirty              from one run at a time, doubling as it fills
//   no write for a second                               a quarter of full speed
//   otherwise                                           a trickle, so that rewrites are absorbed
#pragma once

#include <array>
#include <cstdint>

#include "cache/credit_drip.h"
#include "cache/lease_source.h"
#include "core/block_device.h"
#include "core/pool.h"
#include "core/shard.h"

namespace svc::cache {

class WriteBack;

// Neighbouring dirty pages on their way down.
struct DestageRun : ListNode {  // Linked by its vdisk.
    static constexpr uint32_t max_pages = max_io_bytes / page_bytes;
    static constexpr uint32_t least_load = 32;

    // In pages. A small write costs the array more than its size.
    uint32_t load() const { return std::max(page_count, least_load); }

    BlockIo io;
    Nanos started = 0;
    uint64_t first_page = 0;
    uint32_t page_count = 0;
    SectorMask unwritten = 0;  // A page with gaps between its sectors goes alone, in several writes.
    std::array<std::byte*, max_pages> pages{};
};

class Destager {
public:
    Destager(Shard& shard, Quota& quota, Callback stuck_changed);
    Destager(const Destager&) = delete;
    Destager& operator=(const Destager&) = delete;
    ~Destager();

    Quota& quota() const { return quota_; }
    uint64_t dirty_pages() const { return dirty_pages_; }
    void count_dirty(int64_t change) { dirty_pages_ += change; }
    // The dirty pages of vdisks whose destage is failing.
    uint32_t stuck_pages() const { return stuck_pages_; }
    void count_stuck(int64_t change);

    // A vdisk has new dirty pages.
    void note_write(WriteBack& vdisk);
    // A vdisk has pages to send, or has become more pressing.
    void schedule(WriteBack& vdisk);
    void kick();
    void set_hurried(bool hurried) { hurried_ = hurried; }
    // Before and after its pages are released.
    void on_run_written(const DestageRun& run) {
        drip_.hold_back(run.page_count, shard_.now() - run.started);
    }
    void on_run_ended(DestageRun& run);

private:
    void enlist(WriteBack& vdisk);
    uint64_t percent_dirty() const;
    void tick();
    void pump();
    void end_turn();
    uint32_t background_limit() const;
    bool send_from(List<WriteBack>& vdisks);

    Shard& shard_;
    Quota& quota_;
    Callback stuck_changed_;
    Pool<DestageRun> runs_;
    List<WriteBack> pressing_;
    List<WriteBack> background_;
    CreditDrip drip_;
    WaitEntry pump_entry_;
    WaitEntry turn_entry_;
    Timer ticker_;
    uint64_t dirty_pages_ = 0;
    uint32_t stuck_pages_ = 0;
    uint32_t load_ = 0;       // In flight, in pages.
    uint32_t turn_load_ = 0;  // Started in this turn.
    uint32_t trickle_runs_ = 0;
    Nanos last_write_ = 0;
    bool hurried_ = false;
};

}  // namespace svc::cache
