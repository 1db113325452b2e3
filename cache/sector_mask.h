// A set of the eight sectors of one page, lowest bit first.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "core/page_span.h"

namespace svc::cache {

using SectorMask = uint8_t;
inline constexpr SectorMask all_sectors = 0xff;

struct SectorRun {
    uint32_t first;
    uint32_t count;

    constexpr uint32_t end() const { return first + count; }
    constexpr SectorMask mask() const { return static_cast<SectorMask>(((1U << count) - 1) << first); }
};

// The sectors of page `index` that lie in [begin, end), which must touch it.
constexpr SectorMask mask_within(uint64_t index, uint64_t begin, uint64_t end) {
    const uint64_t base = index * page_sectors;
    const auto first = static_cast<uint32_t>(std::max(begin, base) - base);
    return SectorRun{first, static_cast<uint32_t>(std::min(end, base + page_sectors) - base) - first}.mask();
}

// `mask` is not empty.
constexpr SectorRun first_run(SectorMask mask) {
    const int first = std::countr_zero(mask);
    return {static_cast<uint32_t>(first), static_cast<uint32_t>(std::countr_one(unsigned{mask} >> first))};
}

// Visits the byte offset and length of each run.
template <class Visit>
void for_each_run(SectorMask mask, const Visit& visit) {
    while (mask != 0) {
        const SectorRun run = first_run(mask);
        visit(size_t{run.first} * sector_bytes, size_t{run.count} * sector_bytes);
        mask &= ~run.mask();
    }
}

}  // namespace svc::cache
