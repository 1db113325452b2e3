#include "vdisk/managed_disk.h"

#include "vdisk/thin_layout.h"

namespace svc::vdisk {
namespace {

constexpr uint32_t atomic_blocks = 256;

uint32_t atomic_sectors(const Placement& placement) {
    return atomic_blocks * placement.block_bytes / sector_bytes;
}
// The map follows the journal, so that it can grow.
uint64_t map_start(const Placement& placement) {
    return AtomicJournal::sectors_for(atomic_sectors(placement));
}

}  // namespace

MdiskGroup::MdiskGroup(Shard& shard, uint64_t extent_sectors)
    : shard_(shard),
      extent_sectors_(extent_sectors),
      pieces_(shard.run_queue(), 2048),
      jobs_(shard.run_queue(), 1024),
      workspaces_(shard.run_queue(), 8) {}

ExtentMap::Resolver MdiskGroup::resolver(uint64_t MdiskLayout::*area) const {
    return [this, area](uint64_t serial) {
        const Mdisk& mdisk = mdisks_.at(serial);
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

ManagedDisk::ManagedDisk(MdiskGroup& group, uint64_t serial, const Placement& placement)
    : group_(group),
      extents_(group.shard_.run_queue(), group.pieces_, group.extent_sectors_),
      map_chunks_(group.shard_.run_queue(), group.pieces_, map_chunk_sectors),
      map_(group.shard_, map_chunks_,
           {.first_sector = map_start(placement), .stamp = placement.stamp, .vdisk = serial}),
      grains_(group.shard_.run_queue(), group.jobs_, extents_, map_),
      journal_(group.shard_, group.workspaces_, grains_, map_chunks_,
               {.max_sectors = atomic_sectors(placement), .stamp = placement.stamp, .vdisk = serial}) {
    grow(placement);
}

void ManagedDisk::grow(const Placement& placement) {
    extents_.assign(placement.extents, group_.resolver(&MdiskLayout::data_sector));
    map_chunks_.assign(placement.map_chunks, group_.resolver(&MdiskLayout::map_sector));
    ASSERT(map_sectors_for(placement) <= map_chunks_.sectors());
    grains_.grow(placement.sectors);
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
