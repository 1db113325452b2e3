// How a managed mdisk is divided: label, room for a copy of the configuration, map chunks, extents. Maps have
// space of their own so that a vdisk takes no more extents than its data. The layout follows from the two
// numbers in the label, so any change here needs a new label version.
#pragma once

#include <cstdint>

#include "core/page_span.h"

namespace svc::vdisk {

inline constexpr uint64_t mib_sectors = (1 << 20) / sector_bytes;
inline constexpr uint64_t map_chunk_sectors = (64 << 10) / sector_bytes;

struct MdiskLayout {
    // `extents` is 0 if the mdisk is too small to hold one.
    static MdiskLayout plan(uint64_t capacity_sectors, uint64_t extent_sectors);

    uint64_t config_sector = 0;
    uint64_t map_sector = 0;
    uint64_t map_chunks = 0;
    uint64_t data_sector = 0;
    uint64_t extents = 0;
};

}  // namespace svc::vdisk
