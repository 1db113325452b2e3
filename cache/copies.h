// Dirty pages of vdisks that this node does not serve. They are frames and descriptors like any others, so
// dumps and recovery cannot tell them apart, but each vdisk's are indexed under a key that no volume has.
//
// As with the owner's pages, a write is committed whole, and a newer copy holds all of an older one's
// sectors.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <unordered_map>

#include "cache/page_table.h"

namespace svc::cache {

class Copies {
public:
    explicit Copies(PageTable& table) : table_(table) {}

    // With those of a write that is still arriving.
    uint32_t frames() const { return count_ + arriving_.span.page_count(); }
    uint64_t count_of(uint64_t vdisk) const;
    // The first copy of any other vdisk allocates.
    void expect(uint64_t vdisk, bool expected);

    // One write at a time arrives, in pieces. The caller makes sure that there are frames for it.
    void begin_write(uint64_t vdisk, uint64_t sector, uint32_t sectors);
    uint32_t missing_bytes() const { return arriving_.span.size - arriving_.filled; }
    // The last piece commits it, as of that message.
    void append(std::span<const std::byte> data, uint64_t message);
    void drop_unfinished_write();
    // A whole frame, of which these sectors count. Any release may drop it.
    void put_page(uint64_t vdisk, uint64_t index, SectorMask dirty, const std::byte* data);
    // Drops those that came with a message up to this one.
    void release(uint64_t vdisk, uint64_t first, uint32_t count, uint64_t up_to);

    // For recovery, which indexes a page under this key before it hands it over with its pin.
    uint64_t key_of(uint64_t vdisk) { return set_of(vdisk).key; }
    void keep(Page& page, uint64_t vdisk);

    // Moves the vdisk's copies to `pages`, oldest first, with a pin each. Returns their key, for a volume.
    uint64_t hand_out(uint64_t vdisk, List<Page>& pages);
    void discard_all();

private:
    struct Set {
        uint64_t key = 0;
        List<Page> pages;
        uint32_t count = 0;
        bool expected = false;
    };
    struct Arriving {
        uint64_t vdisk = 0;
        uint64_t sector = 0;
        std::array<std::byte*, max_io_pages> pages{};
        PageSpan span;
        uint32_t filled = 0;
    };

    Set& set_of(uint64_t vdisk);
    void erase_if_unused(uint64_t vdisk, const Set& set);
    void commit(uint64_t vdisk, std::span<std::byte* const> frames, uint64_t message);
    void add(Set& set, Page& page);
    void drop(Set& set, Page& page);

    PageTable& table_;
    std::unordered_map<uint64_t, Set> sets_;
    uint32_t count_ = 0;
    Arriving arriving_;
};

}  // namespace svc::cache
