// One 4 KiB page of a map, as it lies on the back end. Space is never formatted, so a page that does not bear
// its owner's stamp counts as never written. The stamp stands at both ends, so that damage to one end is not
// mistaken for that.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/endian.h"
#include "core/page_span.h"

namespace svc::vdisk {

struct MapPage {
    static constexpr uint32_t current_version = 1;
    static constexpr size_t payload_bytes = 4032;
    enum class Condition : uint8_t { valid, blank, damaged, too_new };

    // Makes it valid as page `page_index` of the map with this stamp, at its next generation.
    void seal(uint64_t map_stamp, uint64_t page_index);
    Condition check(uint64_t map_stamp, uint64_t page_index) const;

    Le32 crc;  // Of all that follows.
    Le32 version;
    std::array<char, 8> magic;
    Le64 stamp;
    Le64 index;
    Le64 generation;
    std::array<std::byte, 16> reserved;
    std::array<std::byte, payload_bytes> payload;
    Le64 closing_stamp;
};
static_assert(sizeof(MapPage) == page_bytes && offsetof(MapPage, payload) == 56);

}  // namespace svc::vdisk
