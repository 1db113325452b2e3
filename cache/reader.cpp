#include "cache/reader.h"

#include <utility>

namespace svc::cache {
namespace {

bool satisfies(const Page& page, const BlockIo& read) {
    return (mask_within(page.index, read.sector, read.end()) & ~page.valid) == 0;
}

}  // namespace

Reader::Reader(const Backing& backing, Pool<BlockIo>& transfers, CallbackOf<BlockIo&> finished)
    : backing_(backing),
      table_(backing.table),
      transfers_(transfers),
      finished_(finished),
      fill_ended_(backing.shard.run_queue(), 0) {}

bool Reader::pin(BlockIo& read, bool ahead) {
    ASSERT(read.data.offset == read.sector % page_sectors * sector_bytes && read.data.pages[0] == nullptr);
    const uint64_t first = read.sector / page_sectors;
    table_.prefetch(backing_.key, first, read.data.page_count());
    bool hit = true;
    for (uint32_t i = 0, count = read.data.page_count(); i < count; ++i) {
        Page* page = table_.find(backing_.key, first + i);
        if (page == nullptr) {
            page = &table_.take();
            table_.insert(*page, backing_.key, first + i);
            page->flags.read_ahead = ahead;
        } else {
            ++page->pins;
            // A scan meets a page again after reading ahead, or to read the rest of it. Neither is reuse.
            if (!ahead && (i > 0 || read.data.offset == 0)) {
                page->flags.referenced = page->flags.referenced || !page->flags.read_ahead;
                page->flags.read_ahead = false;
            }
        }
        read.data.pages[i] = table_.data_of(*page);
        hit = hit && satisfies(*page, read);
    }
    return hit;
}

void Reader::fill(BlockIo& read) {
    read.status = Status::ok;
    read.progress = {};
    advance(read, false);
}

void Reader::advance(BlockIo& read, bool has_transfer) {
    bool lacking = false;
    for (uint32_t i = 0, count = read.data.page_count(); i < count && read.status == Status::ok; ++i) {
        const Page& page = table_.page_at(read.data.pages[i]);
        if (satisfies(page, read)) continue;
        lacking = true;
        if (page.flags.filling) continue;
        if (!std::exchange(has_transfer, false) &&
            !transfers_.slots().sched_wait(read.wait, [this, &read] { advance(read, true); }))
            return;
        start_fill(read, i);
    }
    if (has_transfer) transfers_.slots().sched_signal();
    if (read.progress.pending > 0) return;  // The last of its own fills comes back here.
    if (!lacking) return finished_(read);
    fill_ended_.sched_wait(read.wait, [this, &read] { advance(read, false); });
}

SectorMask Reader::missing(const Page& page, const BlockIo& read) const {
    // A vdisk that has just shrunk still serves the reads that it had accepted.
    return mask_within(page.index, 0, std::max(backing_.device.sectors(), read.end())) & ~page.valid;
}

void Reader::start_fill(BlockIo& read, uint32_t first) {
    // Only into sectors that are not valid: nobody else reads or destages those.
    Page& start = table_.page_at(read.data.pages[first]);
    const SectorRun head = first_run(missing(start, read));
    start.flags.filling = true;
    uint32_t end = head.end();
    for (uint32_t i = first + 1; i < read.data.page_count() && end == (i - first) * page_sectors; ++i) {
        Page& page = table_.page_at(read.data.pages[i]);
        if (page.flags.filling || (missing(page, read) & 1) == 0 || i - first == max_io_bytes / page_bytes)
            break;
        page.flags.filling = true;
        end += first_run(missing(page, read)).count;
    }

    BlockIo& fill = transfers_.take();
    const uint32_t sectors = end - head.first;
    fill.prepare(Operation::read, start.index * page_sectors + head.first, sectors,
                 {read.data.pages + first, head.first * sector_bytes, sectors * sector_bytes},
                 [this, &read, &fill] { on_filled(read, fill); });
    ++read.progress.pending;
    backing_.submit(fill);
}

void Reader::on_filled(BlockIo& read, BlockIo& fill) {
    for (uint32_t i = 0, count = fill.data.page_count(); i < count; ++i) {
        Page& page = table_.page_at(fill.data.pages[i]);
        page.flags.filling = false;
        if (fill.status == Status::ok) page.valid |= mask_within(page.index, fill.sector, fill.end());
    }
    // Only this read fails. Others that waited for these pages fill what they need themselves.
    if (read.status == Status::ok) read.status = fill.status;
    transfers_.give_back(fill);
    fill_ended_.sched_signal_all();
    if (--read.progress.pending == 0 && !read.wait.linked()) advance(read, false);
}

}  // namespace svc::cache
