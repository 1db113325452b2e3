// Where a vdisk lies on its pool's mdisks. This is configuration: management stores it, field for field.
#pragma once

#include <cstdint>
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

struct Placement {
    // Random, not 0, and fixed for life: it tells this vdisk's maps from what earlier owners left in its
    // chunks.
    uint64_t stamp = 0;
    uint32_t block_bytes = 512;
    uint64_t sectors = 0;
    StripedRuns extents;
    StripedRuns map_chunks;
};

}  // namespace svc::vdisk
