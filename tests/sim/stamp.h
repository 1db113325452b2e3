// Hosts fill each sector with one 64-bit word that names its vdisk, its address and its write. So a sector
// is checked, and kept by the array, as that word.
#pragma once

#include <cstring>
#include <optional>

#include "core/page_span.h"

namespace svc::sim {

struct Stamp {
    static constexpr uint64_t mark = 0xa5;
    static constexpr uint64_t field = 0xff'ffff;

    static std::optional<Stamp> of(uint64_t word) {
        if (word >> 56 != mark) return std::nullopt;
        return Stamp{word >> 48 & 0xff, static_cast<uint32_t>(word >> 24 & field),
                     static_cast<uint32_t>(word & field)};
    }
    // A value is a stamp without its address, which copying keeps.
    static Stamp from(uint32_t value, uint32_t sector) {
        return {value >> 24, sector, static_cast<uint32_t>(value & field)};
    }
    uint32_t value() const { return write == 0 ? 0 : static_cast<uint32_t>(vdisk << 24 | write); }
    // Write 0 is zeros.
    uint64_t word() const {
        return write == 0 ? 0 : mark << 56 | vdisk << 48 | uint64_t{sector} << 24 | write;
    }

    uint64_t vdisk;
    uint32_t sector;
    uint32_t write;
};

inline constexpr uint64_t mixed_sector = 0xbad0'bad0'bad0'bad0;

// `mixed_sector` unless the sector is one word throughout.
inline uint64_t word_in(const std::byte* sector) {
    uint64_t word = 0;
    std::memcpy(&word, sector, sizeof word);
    return std::memcmp(sector, sector + sizeof word, sector_bytes - sizeof word) == 0 ? word : mixed_sector;
}

inline void fill_sector(std::byte* sector, uint64_t word) {
    for (size_t at = 0; at < sector_bytes; at += sizeof word) std::memcpy(sector + at, &word, sizeof word);
}

template <class Visit>
void for_each_sector(PageSpan data, Visit visit) {
    data.for_each_run([&](std::span<std::byte> run) {
        for (size_t at = 0; at < run.size(); at += sector_bytes) visit(&run[at]);
    });
}

}  // namespace svc::sim
