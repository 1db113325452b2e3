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
    const vdisk::Update update = changes.plans();
    books_.take_out(update);
    // A retiree may outlast its pool, whose mdisks then wait for it whole.
    for (const Change<Pool>& change : changes.pools)
        if (!change.after) books_.remove_pool(change.before->serial);
    for (const Change<Mdisk>& change : changes.mdisks)
        if (is_managed(change.before) && !stays_put(change)) remove_mdisk(*change.before);

    for (const auto& [before, after] : changes.pools)
        if (!before) books_.add_pool(after->serial, after->extent_bytes / sector_bytes);
    for (const Change<Mdisk>& change : changes.mdisks)
        if (is_managed(change.after) && !stays_put(change)) add_mdisk(*change.after);
    books_.put_in(update);
}

void Space::add_mdisk(const Mdisk& mdisk) {
    books_.add_mdisk(mdisk.pool, mdisk.serial, layout_of(mdisk.disk));
    extents_ += layout_of(mdisk.disk).extents;
}

void Space::remove_mdisk(const Mdisk& mdisk) {
    books_.remove_mdisk(mdisk.serial);
    extents_ -= layout_of(mdisk.disk).extents;
}

MdiskSpace Space::of(const Mdisk& mdisk) const {
    const backend::MdiskRecord& disk = mdisk.disk;
    if (disk.mode == backend::MdiskMode::unmanaged) return {};
    if (disk.mode == backend::MdiskMode::image) return {.capacity = disk.sectors * sector_bytes};
    return {.capacity = layout_of(disk).extents * disk.extent_bytes,
            .free = books_.allocator(mdisk.pool).free_extents(mdisk.serial) * disk.extent_bytes};
}

}  // namespace svc::mgmt
