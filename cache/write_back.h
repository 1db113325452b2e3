// One vdisk's dirty pages, from their commit until the back end has made them stable.
//
// - A write goes to fresh frames, and takes along what the version before it held, so one frame is always the
//   whole truth about its page.
// - Only one version of a page is on its way down at a time, so an older one can never land on a newer.
// - A descriptor is forgotten only once its sectors are stable, or committed again in a newer frame.
// - A failed destage keeps its pages and is tried again.
#pragma once

#include <cstdint>
#include <vector>

#include "cache/destager.h"
#include "cache/outbox.h"
#include "cache/page_table.h"
#include "core/block_device.h"
#include "core/shard.h"

namespace svc::cache {

// What a vdisk's parts of the cache share.
struct Backing {
    void submit(BlockIo& io) const {
        io.owner = vdisk;
        io.weight = weight;
        device.submit(io);
    }

    Shard& shard;
    PageTable& table;
    BlockDevice& device;
    uint64_t vdisk;
    uint64_t key;  // Of its pages in the index.
    uint16_t weight;
    Outbox* outbox;  // Null on a single node.
};

class WriteBack : public ListNode {  // Linked by its destager.
public:
    // `cleaned` is told when a destage leaves no page dirty.
    WriteBack(const Backing& backing, Destager& destager, Callback cleaned);

    uint64_t dirty_pages() const { return dirty_pages_; }
    std::vector<uint64_t> list_dirty_pages() const;  // Their indices, in order.
    // From a failed destage until no page is dirty. Only writes that were already on their way to the
    // partner may be committed meanwhile.
    bool failing() const { return failing_; }
    // The partner has dropped its copy of every page that has become stable.
    bool releases_acked() const {
        return backing_.outbox == nullptr || backing_.outbox->is_acked(last_release_);
    }
    // Destages at full speed, though nobody waits.
    // `gently`: but with little in flight, as hosts' writes go through and would queue behind it.
    void set_hurried(bool hurried, bool gently);

    // Makes a write's leased pages the cache's own. From here on it is readable, and survives the process.
    void commit(const BlockIo& write);
    // Takes over a page that recovery found, or a copy, and its pin.
    void adopt(Page& page);

    // Each runs `then` from the run queue, with `io.status` set, once what is committed now is stable: in the
    // request's range, or everywhere.
    void make_range_stable(BlockIo& io, Callback then);
    void make_all_stable(BlockIo& io, Callback then);

    // Stops destaging, and runs `then` once nothing is in flight. Only then may `discard_all` follow,
    // after which it is as new.
    void abandon(WaitEntry& entry, Callback then);
    void discard_all();

    // For the destager.
    bool has_work() const { return !paused_ && (!urgent_.empty() || queue_may_go()); }
    bool is_pressing() const { return !urgent_.empty() || barrier_.pages > 0 || failing_ || hurried_; }
    void start_run(DestageRun& run);

private:
    // Counts down the pages that were dirty at some moment.
    struct Barrier {
        uint64_t age = 0;
        uint64_t pages = 0;
    };

    void install(Page& fresh, Page* old, uint64_t sequence);
    void enqueue(Page& page) { (page.flags.urgent ? urgent_ : queue_).push_back(page); }
    void count_added(Page& page);
    void count_stable(uint64_t age);
    void release(Page& page);
    void mark_clean(Page& page);

    bool queue_may_go() const {
        constexpr uint32_t gentle_load = 2 * DestageRun::max_pages;
        return !queue_.empty() && (!gentle_ || load_ < gentle_load);
    }
    Page* joinable(const Page& page, int step) const;
    void write_run(DestageRun& run, uint32_t first_sector, uint32_t sectors);
    void write_next_part(DestageRun& run);
    void on_written(DestageRun& run);
    void end_destage(Page& page, Status status);
    void on_failure(const DestageRun& run);
    void retry();
    void report_stuck_pages();

    bool range_is_stable(BlockIo& io) const;
    void update_barrier();
    void resume(BlockIo& io, Status status) const;
    void resume_all(List<BlockIo>& waiters, Status status) const;

    const Backing& backing_;
    PageTable& table_;
    Destager& destager_;
    Callback cleaned_;

    List<Page> queue_;  // Oldest first.
    List<Page> urgent_;
    List<Page> failed_;
    bool urgent_turn_ = false;
    uint64_t dirty_pages_ = 0;  // Superseded versions that are still destaging count too.
    List<DestageRun> runs_;
    uint32_t load_ = 0;  // Of those.
    bool hurried_ = false;
    bool gentle_ = false;
    uint64_t last_release_ = 0;

    List<BlockIo> range_waiters_;
    // Flushes share a barrier: it falls when no page is left from before it. Later ones share the next.
    List<BlockIo> barrier_waiters_;
    List<BlockIo> next_barrier_waiters_;
    Barrier barrier_;

    Timer retry_timer_;
    bool paused_ = false;
    bool abandoned_ = false;
    bool failing_ = false;
    uint64_t stuck_pages_ = 0;  // As the destager was last told.
    WaitChannel quiet_;
};

}  // namespace svc::cache
