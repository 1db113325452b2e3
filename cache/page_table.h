// Which page of which vdisk each frame holds, and which clean one to evict next.
//
// A frame is in use while it has pins: one for each lease, and one while it is dirty. The index holds only
// the newest version of a page; an older one lives on, unlisted, until its last pin goes.
//
// A vdisk's pages are indexed under a key, not its serial. Taking a new key disowns them all at once, and
// they age out.
//
// Clean pages start on probation and are protected only once they are read again, so a scan evicts only its
// own.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "cache/cache_slice.h"
#include "core/list.h"

namespace svc::cache {

// Linked in the free list, a clean list, a queue of its vdisk's write-back, or its vdisk's copies.
struct alignas(64) Page : ListNode {
    uint64_t key = 0;
    uint64_t index = 0;
    uint64_t age = 0;  // While dirty: the first write in it that is not yet stable. For a copy, its message.
    Page* next_in_bucket = nullptr;
    uint32_t pins = 0;
    SectorMask valid = 0;
    SectorMask dirty = 0;

    struct Flags {
        bool indexed : 1;
        bool is_protected : 1;
        bool referenced : 1;
        bool read_ahead : 1;  // No host has read it yet.
        bool filling : 1;
        bool leased : 1;  // To the writer that filled it.
        bool destaging : 1;
        bool blocked : 1;  // An older version is destaging, and must finish first.
        bool urgent : 1;
        bool suspect : 1;  // It was part of a write that met a bad sector.
        bool copy : 1;
    } flags{};
};
static_assert(sizeof(Page) == 64);

class PageTable {
public:
    explicit PageTable(CacheSlice& memory);

    CacheSlice& memory() const { return memory_; }
    uint32_t frame_of(const Page& page) const { return static_cast<uint32_t>(&page - pages_.data()); }
    std::byte* data_of(const Page& page) const { return memory_.frame(frame_of(page)); }
    Page& page_at(const std::byte* data) { return pages_[memory_.frame_at(data)]; }
    Page& page_in(uint32_t frame) { return pages_[frame]; }
    uint64_t new_key() { return ++last_key_; }

    Page* find(uint64_t key, uint64_t index) {
        Page* page = bucket(key, index);
        while (page != nullptr && (page->index != index || page->key != key)) page = page->next_in_bucket;
        return page;
    }

    // Before a `find` of each of these pages, so that their cache misses overlap. GCC drops a call to a
    // function that only prefetches, unless it is inlined.
    [[gnu::always_inline]] void prefetch(uint64_t key, uint64_t first, uint32_t count) {
        for (uint32_t i = 0; i < count; ++i) __builtin_prefetch(bucket(key, first + i));
    }

    [[gnu::always_inline]] void prefetch_records(const Page& page) const {
        __builtin_prefetch(&page, 1);
        __builtin_prefetch(&memory_.descriptor(frame_of(page)), 1);
    }

    // Well before a `find`, which takes two cache misses in a row. This starts the first, and the second of
    // an earlier call, whose bucket has arrived by now.
    void expect(uint64_t key, uint64_t index) {
        Page** const next = &bucket(key, index);
        __builtin_prefetch(next);
        if (Page** const earlier = std::exchange(expected_[expectations_++ % expected_.size()], next))
            __builtin_prefetch(*earlier, 1);
    }

    // An empty frame with one pin. The caller holds a credit, which is what guarantees that there is one.
    Page& take();
    // For recovery: the same, for one frame that is still free.
    Page& take_frame(uint32_t frame) { return take_free(pages_[frame]); }
    // Evicts a page early if few frames are free, so that its frame can be prefetched. Null if it did not.
    const Page* free_ahead();
    void unpin(Page& page) {
        if (--page.pins == 0 && !page.linked()) shelve(page);
    }

    // Completes a new version of a page with the sectors that only the old one has.
    void inherit(Page& fresh, const Page& old) const {
        for_each_run(old.valid & ~fresh.valid, [&](size_t offset, size_t bytes) {
            std::memcpy(data_of(fresh) + offset, data_of(old) + offset, bytes);
        });
        fresh.valid |= old.valid;
        fresh.dirty |= old.dirty;
    }

    void insert(Page& page, uint64_t key, uint64_t index);
    void remove(Page& page);

    // Visits the indexed pages of a vdisk in [begin, end), in the lesser of that many steps and the cache's
    // size.
    template <class Visit>
    void for_each_in(uint64_t key, uint64_t begin, uint64_t end, Visit visit) {
        if (end - begin < pages_.size() / 4) {
            for (uint64_t index = begin; index < end; ++index)
                if (Page* page = find(key, index)) visit(*page);
            return;
        }
        for (Page& page : pages_)
            if (page.flags.indexed && page.key == key && begin <= page.index && page.index < end) visit(page);
    }

    uint32_t pinned_frames() const;
    uint32_t free_frames() const { return free_count_; }

private:
    Page*& bucket(uint64_t key, uint64_t index) {
        // Neighbouring pages get neighbouring buckets, so a large request touches few cache lines.
        const uint64_t group = ((index >> 3) + (key << 40)) * 0x9e3779b97f4a7c15;
        return buckets_[(group >> bucket_shift_) ^ (index & 7)];
    }

    Page& take_free(Page& page);
    void shelve(Page& page);
    void unlist_clean(Page& page);
    void unindex(Page& page);
    const Page* evict();

    CacheSlice& memory_;
    std::vector<Page> pages_;
    std::vector<Page*> buckets_;
    int bucket_shift_;
    std::array<Page**, 2> expected_{};
    uint32_t expectations_ = 0;
    uint64_t last_key_ = 0;
    List<Page> free_;
    List<Page> probation_;
    List<Page> protected_;
    uint32_t free_count_ = 0;
    uint32_t probation_count_ = 0;
    uint32_t protected_count_ = 0;
};

}  // namespace svc::cache
