#include "vdisk/allocator.h"

#include <algorithm>

#include "core/error.h"
#include "vdisk/managed_disk.h"

namespace svc::vdisk {

void Allocator::add_mdisk(uint64_t mdisk, const MdiskLayout& layout) {
    layouts_[mdisk] = layout;
    extents_.add_mdisk(mdisk, layout.extents);
    map_chunks_.add_mdisk(mdisk, layout.map_chunks);
}

void Allocator::remove_mdisk(uint64_t mdisk) {
    ASSERT(!in_use(mdisk));
    layouts_.erase(mdisk);
    extents_.remove_mdisk(mdisk);
    map_chunks_.remove_mdisk(mdisk);
}

bool Allocator::in_use(uint64_t mdisk) const {
    const MdiskLayout& layout = layouts_.at(mdisk);
    return extents_.free_units(mdisk) < layout.extents || map_chunks_.free_units(mdisk) < layout.map_chunks;
}

uint64_t Allocator::extents() const {
    uint64_t count = 0;
    for (const auto& entry : layouts_) count += entry.second.extents;
    return count;
}

Placement Allocator::plan(Placement placement, uint64_t sectors, std::vector<uint64_t> mdisks) const {
    ASSERT(placement.stamp != 0 && sectors >= placement.sectors && sectors > 0);
    if (mdisks.empty()) mdisks = extents_.mdisks();
    placement.sectors = sectors;

    const uint64_t extents =
        placement.thin ? 0 : divide_up(sectors, extent_sectors_) - units_in(placement.extents);
    const auto data = extents_.plan(extents, mdisks);
    if (!data)
        throw Error("this needs {} MiB of extents and {} MiB are free; add an mdisk, or ask for less",
                    extents * extent_sectors_ / mib_sectors,
                    extents_.free_units(mdisks) * extent_sectors_ / mib_sectors);
    placement.extents.insert(placement.extents.end(), data->begin(), data->end());

    const uint64_t chunks = divide_up(ManagedDisk::map_sectors_for(placement), map_chunk_sectors);
    // One that has shrunk has kept its chunks.
    const uint64_t added = chunks - std::min(chunks, units_in(placement.map_chunks));
    const StripedRuns maps = plan_map_chunks(added, placement.extents, mdisks);
    placement.map_chunks.insert(placement.map_chunks.end(), maps.begin(), maps.end());
    return placement;
}

StripedRuns Allocator::plan_map_chunks(uint64_t chunks, const StripedRuns& data,
                                       const std::vector<uint64_t>& mdisks) const {
    // Beside the data if possible, so that the vdisk depends on no further mdisk.
    std::vector<uint64_t> near = data.empty() ? mdisks : std::vector<uint64_t>();
    if (!data.empty())
        for (const StripedRun::Member& member : data.back().members) near.push_back(member.mdisk);
    for (const uint64_t mdisk : near)
        if (std::ranges::count(mdisks, mdisk) > 0)
            if (auto runs = map_chunks_.plan(chunks, {mdisk})) return *runs;
    if (auto runs = map_chunks_.plan(chunks, mdisks)) return *runs;
    throw Error("the pool has no room left for another vdisk's maps; add an mdisk, or remove a vdisk");
}

void Allocator::claim(const Placement& placement) {
    extents_.claim(placement.extents);
    map_chunks_.claim(placement.map_chunks);
}

void Allocator::release(const Placement& placement) {
    extents_.release(placement.extents);
    map_chunks_.release(placement.map_chunks);
}

}  // namespace svc::vdisk
