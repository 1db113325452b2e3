#include "cache/arrears.h"

#include <bit>
#include <span>
#include <utility>

namespace svc::cache {
namespace {

bool is_zero_where_dirty(const Page& page, std::byte* frame) {
    for (uint32_t sector = 0; sector < page_sectors; ++sector)
        if ((page.dirty >> sector & 1) != 0 &&
            !PageSpan{&frame, sector * sector_bytes, sector_bytes}.is_zero())
            return false;
    return true;
}

}  // namespace

Arrears::Arrears(const Backing& backing, Quota& quota, std::vector<uint64_t> pages)
    : backing_(backing), quota_(quota), pages_(std::move(pages)) {}

void Arrears::pay(CallbackOf<Status> done) {
    done_ = done;
    working_ = batches_.size();
    for (Batch& batch : batches_) work(batch);
}

Page* Arrears::dirty_page(uint64_t index) const {
    Page* page = backing_.table.find(backing_.key, index);
    return page != nullptr && page->dirty != 0 ? page : nullptr;
}

bool Arrears::gather(Batch& batch) {
    const Page* page = nullptr;
    while (page == nullptr && next_ < pages_.size()) {
        page = dirty_page(pages_[next_++]);
        // Zeros were promised no space, so they must not take another page's now.
        if (page != nullptr && is_zero_where_dirty(*page, backing_.table.data_of(*page))) page = nullptr;
    }
    if (page == nullptr) return false;

    const uint64_t first = page->index;
    if (page->dirty != all_sectors) {
        // Without data, because that has gaps.
        const uint32_t begin = first_run(page->dirty).first;
        batch.io.prepare(Operation::reserve, first * page_sectors + begin,
                         std::bit_width(page->dirty) - begin, {}, {});
        return true;
    }
    uint32_t count = 0;
    batch.frames[count++] = backing_.table.data_of(*page);
    for (; count < batch.frames.size() && next_ < pages_.size() && pages_[next_] == first + count; ++next_) {
        page = dirty_page(first + count);
        if (page == nullptr || page->dirty != all_sectors) break;
        batch.frames[count++] = backing_.table.data_of(*page);
    }
    batch.io.prepare(Operation::reserve, first * page_sectors, uint64_t{count} * page_sectors,
                     {batch.frames.data(), 0, count * page_bytes}, {});
    return true;
}

void Arrears::work(Batch& batch) {
    const BlockIo& io = batch.io;
    while (status_ == Status::ok && gather(batch))
        if (backing_.device.reserve(io.sector, io.sectors, io.data) == Reserved::must_wait)
            return send(batch);
    if (--working_ == 0) done_(status_);
}

void Arrears::send(Batch& batch) {
    // The frames must outlast their destage, and each frame that is pinned takes a credit.
    const uint32_t count = batch.io.data.size / page_bytes;
    quota_.overdraw(count);
    for (const std::byte* frame : std::span(batch.frames).first(count)) ++backing_.table.page_at(frame).pins;
    batch.io.done = [this, &batch, count] {
        PageTable& table = backing_.table;
        for (const std::byte* frame : std::span(batch.frames).first(count)) table.unpin(table.page_at(frame));
        quota_.give_back(count);
        if (status_ == Status::ok) status_ = batch.io.status;
        work(batch);
    };
    backing_.submit(batch.io);
}

}  // namespace svc::cache
