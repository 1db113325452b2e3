#include "cache/page_table.h"

#include <algorithm>
#include <bit>

#include "core/mapping.h"

namespace svc::cache {

PageTable::PageTable(CacheSlice& memory)
    : memory_(memory),
      pages_(memory.frame_count()),
      buckets_(std::bit_ceil(2 * pages_.size())),
      bucket_shift_(std::countl_zero(buckets_.size() - 1)),
      free_count_(memory.frame_count()) {
    for (Page& page : pages_) free_.push_back(page);
    prefer_huge_pages(std::as_bytes(std::span(pages_)));
    prefer_huge_pages(std::as_bytes(std::span(buckets_)));
}

Page& PageTable::take_free(Page& page) {
    --free_count_;
    page.unlink();
    page.pins = 1;
    page.valid = 0;
    page.flags = {};
    return page;
}

Page& PageTable::take() {
    if (free_.empty()) evict();
    return take_free(free_.front());
}

const Page* PageTable::free_ahead() {
    constexpr size_t most_ahead = 128;
    return free_count_ < std::min(most_ahead, pages_.size() / 64) ? evict() : nullptr;
}

const Page* PageTable::evict() {
    // Ends, because each pass over a page clears its mark or drops it from the lists.
    while (probation_count_ + protected_count_ > 0) {
        const bool from_protected = protected_count_ > 3 * uint64_t{probation_count_};
        Page& page = (from_protected ? protected_ : probation_).front();
        unlist_clean(page);
        page.flags.is_protected = page.flags.referenced;
        page.flags.referenced = false;
        if (page.pins > 0) continue;  // Its last `unpin` lists it again.
        if (page.flags.is_protected) {
            shelve(page);
            continue;
        }
        unindex(page);
        // At the back, so that frames are given out in the order of eviction, and adjacent if they were.
        free_.push_back(page);
        ++free_count_;
        return &page;
    }
    return nullptr;
}

void PageTable::shelve(Page& page) {
    if (page.flags.indexed && page.valid == 0) unindex(page);
    if (!page.flags.indexed) {
        ++free_count_;
        return free_.push_front(page);
    }
    (page.flags.is_protected ? protected_ : probation_).push_back(page);
    ++(page.flags.is_protected ? protected_count_ : probation_count_);
}

void PageTable::unlist_clean(Page& page) {
    page.unlink();
    --(page.flags.is_protected ? protected_count_ : probation_count_);
}

void PageTable::insert(Page& page, uint64_t key, uint64_t index) {
    Page*& first = bucket(key, index);
    page.key = key;
    page.index = index;
    page.flags.indexed = true;
    page.next_in_bucket = first;
    first = &page;
}

void PageTable::unindex(Page& page) {
    Page** link = &bucket(page.key, page.index);
    while (*link != &page) link = &(*link)->next_in_bucket;
    *link = page.next_in_bucket;
    page.flags.indexed = false;
}

void PageTable::remove(Page& page) {
    unindex(page);
    if (page.dirty == 0 && page.linked()) unlist_clean(page);
    if (page.pins == 0) shelve(page);
}

uint32_t PageTable::pinned_frames() const {
    return static_cast<uint32_t>(
        std::count_if(pages_.begin(), pages_.end(), [](const Page& page) { return page.pins > 0; }));
}

}  // namespace svc::cache
