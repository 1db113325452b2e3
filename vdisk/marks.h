// The decisions that a vdisk's owner has made: which copy is stale, whether a FlashCopy has started. Each is
// about something in the plan. They are stored with the I/O group's own state, so a pair needs no etcd for
// them, and whoever serves next has them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace svc::vdisk {

namespace mark {

// For a FlashCopy run, any of these. The first two are its anchor's, and the others its target's.
inline constexpr uint64_t started = 1;
inline constexpr uint64_t refused = 2;
inline constexpr uint64_t finished = 4;  // The target has every grain.
inline constexpr uint64_t broken = 8;    // A write to the source went unheeded.

// For a copy, one of these. A stale copy's mark also has the sector up to which it was ever filled.
inline constexpr uint64_t current = 1;
inline constexpr uint64_t dropped = 2;
constexpr uint64_t stale(uint64_t filled_sectors) { return filled_sectors << 2; }
constexpr uint64_t filled_sectors(uint64_t stale_mark) { return stale_mark >> 2; }

// For a log, by its stamp.
inline constexpr uint64_t invalid = 0;
inline constexpr uint64_t valid = 1;

// For a move.
inline constexpr uint64_t switched = 1;

}  // namespace mark

struct Marks {
    static constexpr uint64_t current_version = 1;

    // No bytes are no marks. Nothing if they are damaged, or from a newer version.
    static std::optional<Marks> parse(std::span<const std::byte> bytes);
    std::vector<std::byte> bytes() const;

    uint64_t of(uint64_t subject, uint64_t otherwise = 0) const {
        const auto found = values.find(subject);
        return found == values.end() ? otherwise : found->second;
    }
    bool has(uint64_t subject, uint64_t flag) const { return (of(subject) & flag) != 0; }

    std::map<uint64_t, uint64_t> values;
};

}  // namespace svc::vdisk
