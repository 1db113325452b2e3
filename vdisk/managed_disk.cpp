#include "vdisk/managed_disk.h"

#include "vdisk/thin_layout.h"

namespace svc::vdisk {
namespace {

uint32_t atomic_sectors(const Placement& placement) {
    return ManagedDisk::atomic_sectors_for(placement.block_bytes);
}
// The map follows the journal, so that it can grow.
uint64_t map_start(const Placement& placement) {
    return AtomicJournal::sectors_for(atomic_sectors(placement));
}

PagedMap::Options map_options(const Placement& placement, uint64_t extent_sectors, uint64_t vdisk) {
    if (!placement.thin)
        return {.first_sector = map_start(placement), .stamp = placement.stamp, .vdisk = vdisk};
    const ThinLayout layout(extent_sectors, placement.thin.grain_sectors);
    return {.stamp = placement.stamp,
            .vdisk = vdisk,
            .max_resident_pages = ThinMap::resident_pages,
            .stride_sectors = layout.segment_slots * layout.grain_sectors};
}

}  // namespace

MdiskGroup::MdiskGroup(Shard& shard, uint64_t extent_sectors)
    : shard_(shard),
      extent_sectors_(extent_sectors),
      pieces_(shard.run_queue(), 2048),
      jobs_(shard.run_queue(), 1024),
      workspaces_(shard.run_queue(), 8) {}

ExtentMap::Resolver resolver_of(const Locator& locate, uint64_t MdiskLayout::*area) {
    return [&locate, area](uint64_t serial) {
        const MdiskView mdisk = locate(serial);
        return ExtentMap::Location{mdisk.device, mdisk.layout.*area};
    };
}

uint64_t ManagedDisk::map_sectors_for(const Placement& placement) {
    if (placement.thin) return map_start(placement);
    return map_start(placement) + PagedMap::sectors_for(GrainMap::map_pages_for(placement.sectors));
}

uint64_t ManagedDisk::page_room(const Placement& placement, uint64_t extent_sectors) {
    if (placement.thin)
        return units_in(placement.extents) *
               ThinLayout(extent_sectors, placement.thin.grain_sectors).extent_pages();
    return (units_in(placement.map_chunks) * map_chunk_sectors - map_start(placement)) /
           PagedMap::sectors_for(1);
}

ManagedDisk::ManagedDisk(MdiskGroup& group, uint64_t serial, const Placement& placement, Locator locate)
    : group_(group),
      locate_(locate ? std::move(locate) : [&group](uint64_t mdisk) { return group.mdisks_.at(mdisk); }),
      extents_(group.shard_.run_queue(), group.pieces_, group.extent_sectors_),
      map_chunks_(group.shard_.run_queue(), group.pieces_, map_chunk_sectors),
      map_(group.shard_, placement.thin ? extents_ : map_chunks_,
           map_options(placement, group.extent_sectors_, serial)),
      grains_(group.shard_.run_queue(), group.jobs_, extents_, map_),
      journal_(group.shard_, group.workspaces_,
               placement.thin ? static_cast<BlockDevice&>(thin_.emplace(
                                    group.shard_, extents_, map_,
                                    ThinLayout(group.extent_sectors_, placement.thin.grain_sectors), serial))
                              : grains_,
               map_chunks_,
               {.max_sectors = atomic_sectors(placement), .stamp = placement.stamp, .vdisk = serial}) {
    grow(placement);
}

void ManagedDisk::grow(const Placement& placement) {
    extents_.assign(placement.extents, resolver_of(locate_, &MdiskLayout::data_sector));
    map_chunks_.assign(placement.map_chunks, resolver_of(locate_, &MdiskLayout::map_sector));
    ASSERT(map_sectors_for(placement) <= map_chunks_.sectors());
    map_.set_eras(placement.eras);
    thin_ ? thin_->assign(placement) : grains_.grow(placement.sectors);
}

void ManagedDisk::forget(Callback done) {
    forgotten_ = done;
    group_.shard_.run_queue().sched_async(forget_entry_, [this] { forget_when_idle(); });
}

void ManagedDisk::forget_when_idle() {
    for (Activity* activity : {&journal_.activity(), &grains_.activity()})
        if (activity->wait(forget_entry_, [this] { forget_when_idle(); })) return;
    journal_.forget();
    map_.forget();
    forgotten_();
}

}  // namespace svc::vdisk
