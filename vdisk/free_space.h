// The free units, extents or map chunks, of a set of mdisks.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "vdisk/placement.h"

namespace svc::vdisk {

class FreeSpace {
public:
    void add_mdisk(uint64_t mdisk, uint64_t units);
    void remove_mdisk(uint64_t mdisk) { mdisks_.erase(mdisk); }
    std::vector<uint64_t> mdisks() const;
    uint64_t free_units(uint64_t mdisk) const { return mdisks_.at(mdisk).free; }
    uint64_t free_units(const std::vector<uint64_t>& mdisks) const;

    // Stripes `units` over `mdisks`, emptiest first, without claiming them. Nothing if they do not fit.
    std::optional<StripedRuns> plan(uint64_t units, std::vector<uint64_t> mdisks) const;
    // Throws Error if any unit is not free.
    void claim(const StripedRuns& runs);
    void release(const StripedRuns& runs);

private:
    struct Mdisk {
        std::map<uint64_t, uint64_t> gaps;  // First unit to end.
        uint64_t free = 0;
    };

    std::map<uint64_t, Mdisk> mdisks_;
};

}  // namespace svc::vdisk
