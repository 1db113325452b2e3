#include "mgmt/space.h"

namespace svc::mgmt {
namespace {

bool is_managed(const std::optional<Mdisk>& mdisk) {
    return mdisk && mdisk->disk.mode == backend::MdiskMode::managed;
}

bool stays_put(const Change<Mdisk>& change) {
    return is_managed(change.before) && is_managed(change.after) &&
           change.before->pool == change.after->pool &&
           change.before->disk.sectors == change.after->disk.sectors;
}

}  // namespace

vdisk::MdiskLayout layout_of(const backend::MdiskRecord& disk) {
    return vdisk::MdiskLayout::plan(disk.sectors, disk.extent_bytes / sector_bytes);
}

void Space::apply(const Changes& changes) {
    // A retiree may outlast its pool, whose mdisks then wait for it whole.
    for (const Change<Pool>& change : changes.pools)
        if (!change.after) pools_.erase(change.before->serial);
    const auto release = [this](const auto& vdisks) {
        for (const auto& [before, after] : vdisks)
            if (before && pools_.contains(before->pool)) pools_.at(before->pool).release(before->placement);
    };
    release(changes.vdisks);
    release(changes.retirees);
    for (const Change<Mdisk>& change : changes.mdisks)
        if (is_managed(change.before) && !stays_put(change)) remove_mdisk(*change.before);

    for (const auto& [before, after] : changes.pools)
        if (!before) pools_.emplace(after->serial, after->extent_bytes / sector_bytes);
    for (const Change<Mdisk>& change : changes.mdisks)
        if (is_managed(change.after) && !stays_put(change)) add_mdisk(*change.after);
    const auto claim = [this](const auto& vdisks) {
        for (const auto& [before, after] : vdisks)
            if (after && pools_.contains(after->pool)) pools_.at(after->pool).claim(after->placement);
    };
    claim(changes.vdisks);
    claim(changes.retirees);
}

void Space::add_mdisk(const Mdisk& mdisk) {
    pools_.at(mdisk.pool).add_mdisk(mdisk.serial, layout_of(mdisk.disk));
    extents_ += layout_of(mdisk.disk).extents;
}

void Space::remove_mdisk(const Mdisk& mdisk) {
    if (pools_.contains(mdisk.pool)) pools_.at(mdisk.pool).remove_mdisk(mdisk.serial);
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
