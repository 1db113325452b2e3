// A striped vdisk, as the cache sees it: atomic journal, grain map or thin map, and extent map, over its
// pool's mdisks. Making or growing one does no I/O, so it works while mdisks are absent. All of this is the
// shard's.
#pragma once

#include <cstdint>
#include <unordered_map>

#include "core/block_device.h"
#include "core/shard.h"
#include "vdisk/atomic_journal.h"
#include "vdisk/extent_map.h"
#include "vdisk/grain_map.h"
#include "vdisk/mdisk_layout.h"
#include "vdisk/placement.h"
#include "vdisk/thin_map.h"

namespace svc::vdisk {

struct MdiskView {
    BlockDevice* device;
    MdiskLayout layout;
};
using Locator = std::function<MdiskView(uint64_t mdisk)>;

ExtentMap::Resolver resolver_of(const Locator& locate, uint64_t MdiskLayout::*area);

// A pool's mdisks, and the requests that its vdisks share. Each pool has its own, so that a sick array holds
// up no other pool. It must outlive its vdisks.
class MdiskGroup {
public:
    MdiskGroup(Shard& shard, uint64_t extent_sectors);

    void add_mdisk(uint64_t serial, BlockDevice& device, const MdiskLayout& layout) {
        mdisks_[serial] = {&device, layout};
    }
    void remove_mdisk(uint64_t serial) { mdisks_.erase(serial); }
    uint64_t extent_sectors() const { return extent_sectors_; }
    Pool<BlockIo>& pieces() { return pieces_; }

private:
    friend class ManagedDisk;

    Shard& shard_;
    uint64_t extent_sectors_;
    std::unordered_map<uint64_t, MdiskView> mdisks_;
    Pool<BlockIo> pieces_;
    Pool<GrainMap::Job> jobs_;
    Pool<AtomicJournal::Workspace> workspaces_;
};

// Destroy it only once nothing is in flight.
class ManagedDisk {
public:
    static uint32_t atomic_sectors_for(uint32_t block_bytes) { return 256 * block_bytes / sector_bytes; }
    // The space that a vdisk of this size needs for its journal and map.
    static uint64_t map_sectors_for(const Placement& placement);
    // The map pages that fit in the space that it has.
    static uint64_t page_room(const Placement& placement, uint64_t extent_sectors);

    // Without a locator, it asks the group.
    ManagedDisk(MdiskGroup& group, uint64_t serial, const Placement& placement, Locator locate = {});

    // Takes a later placement, once that is stored. Safe under I/O if it only adds to the current one.
    void grow(const Placement& placement);
    BlockDevice& device() { return journal_; }
    bool is_stalled() const { return extents_.is_stalled() || map_chunks_.is_stalled(); }
    void set_stand_in(const StandIn* stand_in) { extents_.stand_in = map_chunks_.stand_in = stand_in; }
    ThinMap* thin() { return thin_ ? &*thin_ : nullptr; }
    // Before another node changes the vdisk: once no request is in flight, drops all that has been read of
    // the map and the journal. `done` runs from the run queue. One call at a time.
    void forget(Callback done);

private:
    void forget_when_idle();

    MdiskGroup& group_;
    Locator locate_;
    ExtentMap extents_;
    ExtentMap map_chunks_;
    PagedMap map_;
    GrainMap grains_;
    std::optional<ThinMap> thin_;  // In place of `grains_`.
    AtomicJournal journal_;
    WaitEntry forget_entry_;
    Callback forgotten_;
};

}  // namespace svc::vdisk
