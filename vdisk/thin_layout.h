// How a thin copy divides its extents. They are cut into slots of one grain, and those into segments. The
// first slot of each segment holds the map page that says which grain lies in each of the others, so the map
// grows with the data and a write never needs space for it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/page_span.h"

namespace svc::vdisk {

struct ThinLayout {
    static constexpr uint64_t max_segment_slots = 256;

    ThinLayout(uint64_t extent_sectors, uint64_t its_grain_sectors)
        : grain_sectors(its_grain_sectors),
          extent_slots(extent_sectors / grain_sectors),
          segment_slots(std::min(extent_slots, max_segment_slots)) {}

    uint64_t extent_pages() const { return extent_slots / segment_slots; }
    uint64_t extent_grains() const { return extent_slots - extent_pages(); }
    uint64_t extents_for(uint64_t sectors) const {
        return divide_up(divide_up(sectors, grain_sectors), extent_grains());
    }

    uint64_t grain_sectors;
    uint64_t extent_slots;
    uint64_t segment_slots;
};

}  // namespace svc::vdisk
