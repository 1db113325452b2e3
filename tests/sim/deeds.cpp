#include "tests/sim/deeds.h"

#include "tests/sim/world.h"

namespace svc::sim {

void Deeds::enter(Register& next, const Unit& unit, Deed deed) const {
    if (const auto old = deeds_.find(unit); old != deeds_.end() && old->second.vdisk == deed.vdisk)
        deed = old->second;
    if (const auto [entry, first] = next.emplace(unit, deed); !first)
        fail("two owners: vdisks {} and {} both hold sector {} of mdisk {}", entry->second.vdisk, deed.vdisk,
             range_of(unit).sector, range_of(unit).mdisk);
}

void Deeds::enter(Register& next, const vdisk::Placement& placement, Deed deed) const {
    for (const Area area : {Area::extents, Area::map_chunks})
        for (const vdisk::StripedRun& run : area == Area::extents ? placement.extents : placement.map_chunks)
            for (const vdisk::StripedRun::Member& member : run.members)
                for (uint64_t row = 0; row < run.rows; ++row)
                    enter(next, Unit{member.mdisk, area, member.first + row}, deed);
}

std::vector<Deeds::Range> Deeds::update(const vdisk::Books& books, size_t version) {
    Register next;
    for (const auto& [serial, plan] : books.catalog().plans()) {
        for (const vdisk::Placement& placement : plan.holdings()) enter(next, placement, {serial, version});
        for (const uint64_t mdisk : plan.mdisks())
            if (plan_.is_image(mdisk)) enter(next, Unit{mdisk, Area::image, 0}, {serial, version});
    }
    for (const auto& [serial, flash] : books.catalog().flashes())
        enter(next, flash.bitmap, {flash.target, version});

    std::vector<Range> freed;
    for (const auto& [unit, deed] : deeds_)
        if (!next.contains(unit) && std::get<Area>(unit) != Area::image) freed.push_back(range_of(unit));
    deeds_ = std::move(next);
    check_free_space(books);
    return freed;
}

void Deeds::check_free_space(const vdisk::Books& books) const {
    const vdisk::MdiskLayout layout = plan_.layout();
    for (uint64_t mdisk = 1; mdisk <= plan_.mdisks; ++mdisk) {
        for (const Area area : {Area::extents, Area::map_chunks}) {
            const bool chunks = area == Area::map_chunks;
            const uint64_t all = chunks ? layout.map_chunks : layout.extents;
            const uint64_t held =
                std::distance(deeds_.lower_bound({mdisk, area, 0}), deeds_.lower_bound({mdisk, area, all}));
            const uint64_t free = books.allocator(plan_.pool_of(mdisk)).free_space(chunks).free_units(mdisk);
            if (held + free != all)
                fail("leak: of mdisk {}'s {} {}, {} are held and {} are free", mdisk, all,
                     chunks ? "map chunks" : "extents", held, free);
        }
    }
}

Deeds::Range Deeds::range_of(const Unit& unit) const {
    const auto& [mdisk, area, number] = unit;
    const uint64_t sectors = area == Area::map_chunks ? vdisk::map_chunk_sectors : plan_.extent_sectors;
    const uint64_t start = area == Area::map_chunks ? plan_.layout().map_sector : plan_.layout().data_sector;
    return {mdisk, area == Area::image ? 0 : start + number * sectors, sectors};
}

uint64_t Deeds::holder_for_write(uint64_t mdisk, uint64_t sector, size_t version) const {
    const vdisk::MdiskLayout layout = plan_.layout();
    Unit unit{mdisk, Area::image, 0};
    if (!plan_.is_image(mdisk)) {
        if (sector < layout.map_sector) return 0;
        unit = sector < layout.data_sector
                   ? Unit{mdisk, Area::map_chunks, (sector - layout.map_sector) / vdisk::map_chunk_sectors}
                   : Unit{mdisk, Area::extents, (sector - layout.data_sector) / plan_.extent_sectors};
    }
    const auto found = deeds_.find(unit);
    if (found == deeds_.end()) fail("stray write: sector {} of mdisk {} is free", sector, mdisk);
    if (found->second.since > version)
        fail("stray write: sector {} of mdisk {} went to vdisk {} in configuration {}, and the sender had {}",
             sector, mdisk, found->second.vdisk, found->second.since, version);
    return found->second.vdisk;
}

}  // namespace svc::sim
