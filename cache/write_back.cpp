// WriteBack: committing pages, and waiting for them to be stable.
#include "cache/write_back.h"

#include <algorithm>

#include "cache/events.h"

namespace svc::cache {
namespace {

// For the next write. Only as far as the second level, which can have more lines on their way than the first.
[[gnu::always_inline]] inline void prefetch_frame(const PageTable& table, const Page& page) {
    table.prefetch_records(page);
    for (size_t at = 0; at < page_bytes; at += cpu_line_bytes)
        __builtin_prefetch(table.data_of(page) + at, 0, 2);
}

}  // namespace

WriteBack::WriteBack(const Backing& backing, Destager& destager, Callback cleaned)
    : backing_(backing),
      table_(backing.table),
      destager_(destager),
      cleaned_(cleaned),
      retry_timer_(backing.shard),
      quiet_(backing.shard.run_queue(), 0) {}

void WriteBack::commit(const BlockIo& write) {
    ASSERT(write.data.offset == write.sector % page_sectors * sector_bytes);
    CacheSlice& memory = table_.memory();
    const uint64_t first = write.sector / page_sectors;
    const uint32_t count = write.data.page_count();
    std::array<Page*, max_io_pages>
        older;  // NOLINT(cppcoreguidelines-pro-type-member-init): too long to clear.
    table_.prefetch(backing_.key, first, count);

    bool may_evict = true;
    for (uint32_t i = 0; i < count; ++i) {
        Page& fresh = table_.page_at(write.data.pages[i]);
        ASSERT(fresh.flags.leased && fresh.valid == 0);
        fresh.valid = fresh.dirty = mask_within(first + i, write.sector, write.end());
        fresh.index = first + i;
        older[i] = table_.find(backing_.key, fresh.index);
        // These fetches overlap the checksum.
        if (const Page* old = older[i]) {
            old->prefetch_neighbours();
            prefetch_frame(table_, *old);
            table_.inherit(fresh, *old);
            may_evict = false;  // The victim could be this page.
        } else if (const Page* spare = may_evict ? table_.free_ahead() : nullptr) {
            prefetch_frame(table_, *spare);
        }
        memory.describe(table_.frame_of(fresh), backing_.vdisk, fresh.index, fresh.dirty);
    }
    memory.commit();
    // Last page first, so that the frames that this frees are given out again in their order.
    for (uint32_t i = count; i-- > 0;)
        install(table_.page_at(write.data.pages[i]), older[i], memory.committed());
    if (failing_) report_stuck_pages();
    destager_.note_write(*this);
}

void WriteBack::install(Page& fresh, Page* old, uint64_t sequence) {
    fresh.age = sequence;
    if (old != nullptr) {
        fresh.flags.is_protected = old->flags.is_protected;
        fresh.flags.referenced = old->flags.referenced;
        fresh.flags.blocked = old->flags.blocked || old->flags.destaging;
    }
    if (old != nullptr && old->dirty != 0) table_.memory().forget(table_.frame_of(*old));

    if (old != nullptr && old->dirty != 0 && !old->flags.destaging) {
        // It takes the old version's place in every respect.
        fresh.age = old->age;
        fresh.flags.urgent = old->flags.urgent;
        ++fresh.pins;
        if (old->linked()) fresh.link_before(*old);
        table_.remove(*old);
        release(*old);
    } else {
        if (old != nullptr) table_.remove(*old);
        count_added(fresh);
        if (!fresh.flags.blocked) enqueue(fresh);
    }
    table_.insert(fresh, backing_.key, fresh.index);
}

void WriteBack::adopt(Page& page) {
    page.unlink();
    page.flags.copy = false;
    page.age = table_.memory().descriptor(table_.frame_of(page)).sequence;
    destager_.quota().overdraw(1);
    count_added(page);
    enqueue(page);
    table_.unpin(page);
    destager_.note_write(*this);
}

std::vector<uint64_t> WriteBack::list_dirty_pages() const {
    std::vector<uint64_t> indices;
    indices.reserve(dirty_pages_);
    for (const List<Page>* pages : {&queue_, &urgent_, &failed_})
        for (const Page& page : *pages) indices.push_back(page.index);
    // These stand for the newer versions that wait behind them too.
    for (const DestageRun& run : runs_)
        for (uint32_t i = 0; i < run.page_count; ++i) indices.push_back(run.first_page + i);
    std::ranges::sort(indices);
    return indices;
}

void WriteBack::set_hurried(bool hurried, bool gently) {
    hurried_ = hurried;
    gentle_ = gently;
    if (has_work()) destager_.schedule(*this);
}

void WriteBack::count_added(Page& page) {
    ++page.pins;
    ++dirty_pages_;
    destager_.count_dirty(1);
}

void WriteBack::count_stable(uint64_t age) {
    --dirty_pages_;
    destager_.count_dirty(-1);
    if (barrier_.pages > 0 && age <= barrier_.age) --barrier_.pages;
    if (dirty_pages_ == 0 && std::exchange(failing_, false))
        backing_.shard.events().clear(destage_failed, {EventObject::Type::vdisk, backing_.vdisk});
}

void WriteBack::release(Page& page) {
    page.unlink();
    page.dirty = 0;
    if (!page.flags.leased) destager_.quota().give_back(1);
    table_.unpin(page);
}

void WriteBack::mark_clean(Page& page) {
    table_.memory().forget(table_.frame_of(page));
    if (backing_.outbox != nullptr) last_release_ = backing_.outbox->release(backing_.vdisk, page.index);
    count_stable(page.age);
    release(page);
}

void WriteBack::make_range_stable(BlockIo& io, Callback then) {
    // Beyond this, looking each page up costs more than it could save.
    constexpr uint64_t max_scanned_sectors = (uint64_t{1} << 30) / sector_bytes;
    if (dirty_pages_ == 0 || io.sectors > max_scanned_sectors) return make_all_stable(io, then);

    io.wait.resume = then;
    io.progress = {.position = io.sector / page_sectors, .sequence = table_.memory().committed()};
    if (range_is_stable(io)) return resume(io, Status::ok);
    for (uint64_t index = io.progress.position; index * page_sectors < io.end(); ++index) {
        Page* page = table_.find(backing_.key, index);
        if (page == nullptr || page->dirty == 0 || page->flags.urgent) continue;
        page->flags.urgent = true;
        if (!page->linked()) continue;
        page->unlink();
        enqueue(*page);
    }
    range_waiters_.push_back(io);
    destager_.schedule(*this);
}

bool WriteBack::range_is_stable(BlockIo& io) const {
    for (uint64_t& index = io.progress.position; index * page_sectors < io.end(); ++index) {
        const Page* page = table_.find(backing_.key, index);
        if (page != nullptr && page->dirty != 0 && (page->age <= io.progress.sequence || page->flags.blocked))
            return false;
    }
    return true;
}

void WriteBack::make_all_stable(BlockIo& io, Callback then) {
    io.wait.resume = then;
    if (abandoned_) return resume(io, Status::offline);
    next_barrier_waiters_.push_back(io);
    update_barrier();
}

void WriteBack::update_barrier() {
    if (barrier_.pages > 0) return;
    resume_all(barrier_waiters_, Status::ok);
    if (dirty_pages_ == 0) resume_all(next_barrier_waiters_, Status::ok);
    if (next_barrier_waiters_.empty()) return;
    barrier_waiters_.splice_back(next_barrier_waiters_);
    barrier_ = {table_.memory().committed(), dirty_pages_};
    destager_.schedule(*this);
}

void WriteBack::resume(BlockIo& io, Status status) const {
    io.unlink();
    io.status = status;
    backing_.shard.run_queue().sched_async(io.wait, io.wait.resume);
}

void WriteBack::resume_all(List<BlockIo>& waiters, Status status) const {
    for (BlockIo& io : waiters) resume(io, status);
}

void WriteBack::abandon(WaitEntry& entry, Callback then) {
    abandoned_ = paused_ = true;
    retry_timer_.cancel();
    for (List<BlockIo>* waiters : {&range_waiters_, &barrier_waiters_, &next_barrier_waiters_})
        resume_all(*waiters, Status::offline);
    quiet_.sched_wait(entry, then);
    if (runs_.empty()) quiet_.sched_signal_all();
}

void WriteBack::discard_all() {
    ASSERT(abandoned_ && runs_.empty());
    for (List<Page>* pages : {&queue_, &urgent_, &failed_})
        for (Page& page : *pages) mark_clean(page);
    report_stuck_pages();
    abandoned_ = paused_ = false;
}

}  // namespace svc::cache
