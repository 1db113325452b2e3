#include "vdisk/mdisk_layout.h"

namespace svc::vdisk {

MdiskLayout MdiskLayout::plan(uint64_t capacity_sectors, uint64_t extent_sectors) {
    constexpr uint64_t label_sectors = mib_sectors;
    constexpr uint64_t spare_map_sectors = 6 * mib_sectors;
    // Enough for every extent to be a vdisk of its own.
    constexpr uint64_t map_sectors_per_extent = 3 * map_chunk_sectors;
    const uint64_t config_sectors =
        std::clamp(round_up(capacity_sectors / 2048, mib_sectors), 4 * mib_sectors, 256 * mib_sectors);
    const uint64_t usable = round_down(capacity_sectors, mib_sectors);

    MdiskLayout layout{.config_sector = label_sectors, .map_sector = label_sectors + config_sectors};
    if (usable < layout.map_sector + spare_map_sectors) return layout;
    layout.extents =
        (usable - layout.map_sector - spare_map_sectors) / (extent_sectors + map_sectors_per_extent);
    // What is too little for one more extent goes to the maps.
    layout.data_sector = usable - layout.extents * extent_sectors;
    layout.map_chunks = (layout.data_sector - layout.map_sector) / map_chunk_sectors;
    return layout;
}

}  // namespace svc::vdisk
