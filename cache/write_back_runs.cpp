// WriteBack: gathering dirty pages into runs, and what follows when one ends.
#include <fmt/core.h>

#include <utility>

#include "cache/events.h"
#include "cache/write_back.h"

namespace svc::cache {
namespace {

constexpr Nanos retry_delay = second;

// A whole page if we have it, because arrays with large sectors would otherwise have to read it first.
SectorMask to_write(const Page& page) { return page.valid == all_sectors ? all_sectors : page.dirty; }
bool has_gaps(const Page& page) { return first_run(to_write(page)).mask() != to_write(page); }

}  // namespace

Page* WriteBack::joinable(const Page& page, int step) const {
    // Runs stay within aligned windows, which line up with grains, extents and the stripes of arrays.
    const uint64_t index = page.index + step;
    if (index / DestageRun::max_pages != page.index / DestageRun::max_pages) return nullptr;
    Page* other = table_.find(backing_.key, index);
    if (other == nullptr || other->dirty == 0 || other->flags.destaging || other->flags.blocked)
        return nullptr;
    if (page.flags.suspect || other->flags.suspect || has_gaps(page) || has_gaps(*other)) return nullptr;
    if (gentle_ && page.flags.urgent != other->flags.urgent) return nullptr;
    const Page& lower = step < 0 ? *other : page;
    const Page& upper = step < 0 ? page : *other;
    return (to_write(lower) & 0x80) != 0 && (to_write(upper) & 1) != 0 ? other : nullptr;
}

void WriteBack::start_run(DestageRun& run) {
    // In turns, so that a stream of FUA writes cannot starve a flush.
    urgent_turn_ = !urgent_.empty() && (!urgent_turn_ || barrier_.pages == 0 || !queue_may_go());
    Page* first = &(urgent_turn_ ? urgent_ : queue_).front();
    if (joinable(*first, 1) != nullptr || joinable(*first, -1) != nullptr)
        table_.prefetch(backing_.key, first->index - first->index % DestageRun::max_pages,
                        DestageRun::max_pages);
    while (Page* before = joinable(*first, -1)) first = before;

    run.first_page = first->index;
    run.page_count = 0;
    const Page* last = first;
    for (Page* page = first; page != nullptr; page = joinable(*page, 1)) {
        page->unlink();
        page->flags.destaging = true;
        run.pages[run.page_count++] = table_.data_of(*page);
        last = page;
    }
    runs_.push_back(run);
    load_ += run.load();
    run.unwritten = run.page_count == 1 ? to_write(*first) : 0;
    if (run.unwritten != 0) return write_next_part(run);
    const uint32_t begin = first_run(to_write(*first)).first;
    write_run(run, begin, (run.page_count - 1) * page_sectors + first_run(to_write(*last)).end() - begin);
}

void WriteBack::write_next_part(DestageRun& run) {
    const SectorRun part = first_run(run.unwritten);
    run.unwritten &= ~part.mask();
    write_run(run, part.first, part.count);
}

void WriteBack::write_run(DestageRun& run, uint32_t first_sector, uint32_t sectors) {
    run.io.prepare(Operation::write, run.first_page * page_sectors + first_sector, sectors,
                   {run.pages.data(), first_sector * sector_bytes, sectors * sector_bytes},
                   [this, &run] { on_written(run); });
    backing_.submit(run.io);
}

void WriteBack::on_written(DestageRun& run) {
    const Status status = run.io.status;
    if (status == Status::ok && run.unwritten != 0) return write_next_part(run);
    if (status == Status::ok)
        destager_.on_run_written(run);
    else
        on_failure(run);
    for (uint32_t i = 0; i < run.page_count; ++i) table_.prefetch_records(table_.page_at(run.pages[i]));
    for (uint32_t i = 0; i < run.page_count; ++i) end_destage(table_.page_at(run.pages[i]), status);

    for (BlockIo& io : range_waiters_) {
        const bool concerned = io.progress.position < run.first_page + run.page_count &&
                               run.first_page * page_sectors < io.end();
        if (concerned && (status != Status::ok || range_is_stable(io))) resume(io, status);
    }
    update_barrier();
    report_stuck_pages();

    run.unlink();
    load_ -= run.load();
    destager_.on_run_ended(run);
    if (has_work()) destager_.schedule(*this);
    if (runs_.empty()) quiet_.sched_signal_all();
    if (dirty_pages_ == 0) cleaned_();
}

void WriteBack::end_destage(Page& page, Status status) {
    page.flags.destaging = false;
    if (page.flags.indexed && status == Status::ok) return mark_clean(page);
    Page* kept = &page;
    if (!page.flags.indexed) {
        // The newer version holds all of this one's sectors, so after a failure it takes on its age too.
        kept = table_.find(backing_.key, page.index);
        ASSERT(kept != nullptr && kept->flags.blocked);
        kept->flags.blocked = false;
        if (status != Status::ok) std::swap(kept->age, page.age);
        count_stable(page.age);
        release(page);
        if (status == Status::ok) return enqueue(*kept);
    }
    kept->flags.urgent = false;
    kept->flags.suspect = status == Status::medium_error;
    failed_.push_back(*kept);
}

void WriteBack::on_failure(const DestageRun& run) {
    const Status status = run.io.status;
    if (abandoned_) return;
    if (!std::exchange(failing_, true))
        backing_.shard.events().raise(destage_failed, {EventObject::Type::vdisk, backing_.vdisk},
                                      fmt::format("{} at sector {}", describe(status), run.io.sector));
    if (!retry_timer_.running()) retry_timer_.start(retry_delay, [this] { retry(); });

    resume_all(barrier_waiters_, status);
    resume_all(next_barrier_waiters_, status);
    barrier_ = {};
    if (status != Status::offline) return;
    paused_ = true;
    resume_all(range_waiters_, status);
}

void WriteBack::report_stuck_pages() {
    const uint64_t before = std::exchange(stuck_pages_, failing_ ? dirty_pages_ : 0);
    destager_.count_stuck(static_cast<int64_t>(stuck_pages_ - before));
}

void WriteBack::retry() {
    paused_ = false;
    failed_.splice_back(queue_);
    queue_.splice_back(failed_);
    destager_.schedule(*this);
}

}  // namespace svc::cache
