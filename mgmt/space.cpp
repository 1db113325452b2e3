#include "mgmt/space.h"

namespace svc::mgmt {

vdisk::MdiskLayout layout_of(const backend::MdiskRecord& disk) {
    return vdisk::MdiskLayout::plan(disk.sectors, disk.extent_bytes / sector_bytes);
}

Space::Space(const Configuration& config) {
    for (const auto& [id, pool] : config.pools.by_id()) add_pool(pool);
    for (const auto& [id, mdisk] : config.mdisks.by_id())
        if (mdisk.disk.mode == backend::MdiskMode::managed) add_mdisk(mdisk);
    for (const auto& [id, vdisk] : config.vdisks.by_id()) allocator(vdisk.pool).claim(vdisk.placement);
}

void Space::add_mdisk(const Mdisk& mdisk) {
    allocator(mdisk.pool).add_mdisk(mdisk.serial, layout_of(mdisk.disk));
    extents_ += layout_of(mdisk.disk).extents;
}

void Space::remove_mdisk(const Mdisk& mdisk) {
    allocator(mdisk.pool).remove_mdisk(mdisk.serial);
    extents_ -= layout_of(mdisk.disk).extents;
}

MdiskSpace Space::of(const Mdisk& mdisk) const {
    const backend::MdiskRecord& disk = mdisk.disk;
    if (disk.mode == backend::MdiskMode::unmanaged) return {};
    if (disk.mode == backend::MdiskMode::image) return {.capacity = disk.sectors * sector_bytes};
    return {.capacity = layout_of(disk).extents * disk.extent_bytes,
            .free = pools_.at(mdisk.pool).free_extents(mdisk.serial) * disk.extent_bytes};
}

}  // namespace svc::mgmt
