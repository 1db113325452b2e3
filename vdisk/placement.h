// Where a vdisk lies on its pool's mdisks. This is configuration: management stores it, field for field.
#pragma once

#include <cstdint>
#include <set>
#include <utility>
#include <vector>

namespace svc::vdisk {

// `rows` units from each member, taken in turn: unit k is number `first + k / n` of member `k % n`.
struct StripedRun {
    struct Member {
        uint64_t mdisk = 0;  // Its serial.
        uint64_t first = 0;
        bool operator==(const Member&) const = default;
    };

    uint64_t units() const { return members.size() * rows; }
    bool operator==(const StripedRun&) const = default;

    std::vector<Member> members;
    uint64_t rows = 0;
};

using StripedRuns = std::vector<StripedRun>;

inline uint64_t units_in(const StripedRuns& runs) {
    uint64_t units = 0;
    for (const StripedRun& run : runs) units += run.units();
    return units;
}

// The first `units`, which end the last run if need be, and the others.
std::pair<StripedRuns, StripedRuns> cut_runs(const StripedRuns& runs, uint64_t units);
// Adds to the last run where it can, so that growing in small steps does not swell the record.
void append_runs(StripedRuns& runs, const StripedRuns& more);
// Puts the `count` units from `to` in the place of those from `from`, as far as `runs` has them.
void replace_units(StripedRuns& runs, StripedRun::Member from, StripedRun::Member to, uint64_t count);

// Space that was given up may come back with the old map pages in it, so the pages from there on get a new
// stamp.
struct Era {
    bool operator==(const Era&) const = default;

    uint64_t first_page = 0;
    uint64_t stamp = 0;
};

struct Thin {
    bool operator==(const Thin&) const = default;
    explicit operator bool() const { return grain_sectors != 0; }

    uint32_t grain_sectors = 0;  // 0 if it is thick.
    bool autoexpand = false;
    uint64_t buffer_sectors = 0;   // With `autoexpand`, the room that it keeps free.
    uint64_t warning_sectors = 0;  // 0 for no warning.
    // While `ceiling_id` is not 0, it is moving its grains into the first `ceiling` extents.
    uint64_t ceiling_id = 0;
    uint64_t ceiling = 0;
};

struct Placement {
    bool operator==(const Placement&) const = default;
    bool empty() const { return extents.empty() && map_chunks.empty(); }

    // Random, not 0, and fixed for life: it tells this vdisk's maps from what earlier owners left in its
    // chunks.
    uint64_t stamp = 0;
    uint32_t block_bytes = 512;
    uint64_t sectors = 0;
    StripedRuns extents;
    StripedRuns map_chunks;
    std::vector<Era> eras;
    Thin thin;
};

void add_mdisks(std::set<uint64_t>& serials, const Placement& placement);

}  // namespace svc::vdisk
