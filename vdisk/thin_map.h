// Gives a grain a slot when something other than zeros is first written to it, and takes that back when it is
// unmapped. The data is stable before the slot's entry, and the entry before the write completes. The whole
// map is read before the first request, and from then on memory is the truth.
//
// Slots are numbered without those that hold map pages, and the lowest free one is used first. So space goes
// back to the pool from the end: under a ceiling, the grains above it are moved down.
#pragma once

#include <optional>

#include "vdisk/bits.h"
#include "vdisk/findings.h"
#include "vdisk/grain_index.h"
#include "vdisk/paged_map.h"
#include "vdisk/placement.h"
#include "vdisk/thin_layout.h"

namespace svc::vdisk {

class ThinMap final : public BlockDevice {
public:
    // How long a write waits for an extent before it ends as `space_pending`.
    static constexpr Nanos patience = 5 * second;
    static constexpr uint32_t resident_pages = 16;

    ThinMap(Shard& shard, BlockDevice& extents, PagedMap& map, const ThinLayout& layout, uint64_t vdisk);

    // Safe under I/O, unless it has fewer extents or sectors than before.
    void assign(const Placement& placement);

    void submit(BlockIo& io) override;
    uint64_t sectors() const override { return sectors_; }
    bool online() const override { return extents_.online(); }
    uint32_t unmap_granularity_sectors() const override { return thin_.grain_sectors; }
    bool is_sparse() const override { return true; }
    Reserved reserve(uint64_t sector, uint64_t sectors, PageSpan data) override;
    // An unmap keeps promises, as it may come from below the cache. This is for the grains that it covered.
    void forget_promises(Range range);

    // thin_space.cpp
    uint64_t used_sectors() const { return committed() * layout_.grain_sectors; }
    void set_pool_low(bool low);
    // Nothing while it is content.
    std::optional<Wish> wish() const;
    void deny(uint64_t ticket);
    // Under a new ceiling, the cache must drain first: pages from before this node had the vdisk may need
    // room.
    uint64_t undrained_ceiling() const { return thin_.ceiling_id == drained_ceiling_ ? 0 : thin_.ceiling_id; }
    void note_drained(uint64_t ceiling_id) { drained_ceiling_ = ceiling_id; }
    bool is_loaded() const { return loaded_; }
    bool needs_upkeep() const;
    // Reads the map, settles it, or moves a buffer's worth of grains down.
    Task<Status> keep_up(PageSpan buffer);

    CallbackOf<bool> on_wish = [](bool /*urgent*/) {};
    Callback on_upkeep = [] {};

private:
    // Grains in a row whose slots are in a row too, in one segment.
    struct Run {
        uint64_t grain = 0;
        uint64_t slot = 0;
        uint64_t count = 0;
    };

    // After an error the back end may not agree with memory about these slots, so they are written again
    // before their grains are used, and are not free until then.
    struct Doubt : Run {
        bool is_held = false;
    };

    Range grains_in(Range range) const;
    Range whole_grains_in(Range range) const;
    Range sectors_of(const Run& run) const;
    uint64_t segment_grains() const { return layout_.segment_slots - 1; }
    uint64_t sector_of(uint64_t slot) const;
    Access in_place(const Access& access, const Run& run) const;
    Run run_at(Range grains) const;
    uint64_t filled_grains(const Access& access) const;

    Task<> serve(BlockIo& io);
    Task<Status> transfer(Access access);
    Task<Status> write(Access access);
    Task<Status> rearrange(Access access, uint64_t filled);
    Task<Status> allocate(Access access, Run run);
    Task<Status> release(Run run);
    Task<Status> unmap(Access access);
    Task<Status> occupy(Access access);
    Task<Status> await_promise(Access access);

    // thin_space.cpp
    uint64_t committed() const { return taken_ - in_transit_ + index_.owed(); }
    uint64_t slot_count() const { return extent_count_ * layout_.extent_grains(); }
    uint64_t slot_limit() const;
    uint64_t shortfall(Range grains, uint64_t filled) const;
    Run take_slots(uint64_t grain, uint64_t most);
    void free_slots(const Run& run);
    void note_room();
    void review_growth();
    Task<Status> await_room(uint64_t grains, Nanos deadline);
    Task<Status> store_entries(Run run, bool is_held);
    Task<Status> load();
    Task<Status> load_page(uint64_t page);
    void adopt(uint64_t grain, uint64_t slot);
    Task<Status> settle(Range grains);
    Task<Status> move_down(uint64_t slot, PageSpan buffer);

    Shard& shard_;
    BlockDevice& extents_;
    PagedMap& map_;
    const ThinLayout layout_;
    const uint64_t vdisk_;
    Thin thin_;
    uint64_t sectors_ = 0;
    uint64_t extent_count_ = 0;

    bool loaded_ = false;
    WaitChannel mending_;  // One at a time loads or settles.
    GrainIndex index_;
    std::vector<Doubt> doubts_;
    RangeLock lock_;  // By grain; exclusive to change its slot.
    Bits slots_;
    uint64_t taken_ = 0;
    uint64_t in_transit_ = 0;   // Second slots of grains that are moving down.
    uint64_t lowest_free_ = 0;  // None below is.

    bool pool_low_ = false;
    bool was_full_ = false;
    bool has_asked_ = false;
    WaitChannel room_;
    std::optional<Nanos> short_since_;
    uint64_t waiting_grains_ = 0;
    uint64_t ticket_ = 0;
    uint64_t denied_ticket_ = 0;
    uint64_t drained_ceiling_ = 0;
    Errands errands_;
};

}  // namespace svc::vdisk
