// How much room FlashCopy bitmaps and mirror logs take.
#pragma once

#include "vdisk/map_page.h"
#include "vdisk/plan.h"

namespace svc::vdisk {

// A log has a bit for each region.
inline constexpr uint64_t log_pages = 8;
inline constexpr uint64_t log_page_regions = 8 * MapPage::payload_bytes;

// In whole chunks, so that a replica has room to grow.
constexpr uint64_t change_log_pages(uint64_t sectors, uint64_t region_sectors) {
    return round_up(divide_up(sectors, region_sectors * log_page_regions), log_pages);
}

// A page of a bitmap has the run that it belongs to, a bit for each grain that the target has, and, if the
// mapping is incremental, a bit for each that has changed since the start.
constexpr uint64_t bitmap_page_grains(const FlashPlan& flash) {
    return 8 * (MapPage::payload_bytes - sizeof flash.run) / (flash.incremental ? 2 : 1);
}

constexpr uint64_t bitmap_pages(const FlashPlan& flash, uint64_t vdisk_sectors) {
    return divide_up(vdisk_sectors, flash.grain_sectors * bitmap_page_grains(flash));
}

}  // namespace svc::vdisk
