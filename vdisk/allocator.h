// One pool's free space. Planning claims nothing.
#pragma once

#include <cstdint>
#include <vector>

#include "vdisk/free_space.h"
#include "vdisk/mdisk_layout.h"
#include "vdisk/placement.h"

namespace svc::vdisk {

class Allocator {
public:
    explicit Allocator(uint64_t extent_sectors) : extent_sectors_(extent_sectors) {}

    void add_mdisk(uint64_t mdisk, const MdiskLayout& layout);
    void remove_mdisk(uint64_t mdisk);
    bool in_use(uint64_t mdisk) const;  // By any vdisk's data or maps.
    uint64_t extent_sectors() const { return extent_sectors_; }
    std::vector<uint64_t> mdisks() const { return extents_.mdisks(); }
    uint64_t extents() const;
    const FreeSpace& free_space(bool chunks) const { return chunks ? map_chunks_ : extents_; }
    uint64_t free_extents(uint64_t mdisk) const { return extents_.free_units(mdisk); }
    uint64_t free_extents() const { return extents_.free_units(extents_.mdisks()); }

    // `placement` grown to `sectors`, with space from `mdisks`, or from all if that is empty. A new vdisk
    // starts from a placement with only `stamp` and `block_bytes` set, and `thin`, which gets no extents
    // here. Throws Error if the space is not there.
    Placement plan(Placement placement, uint64_t sectors, std::vector<uint64_t> mdisks = {}) const;
    void claim(const Placement& placement);
    void release(const Placement& placement);

private:
    StripedRuns plan_map_chunks(uint64_t chunks, const StripedRuns& data,
                                const std::vector<uint64_t>& mdisks) const;

    uint64_t extent_sectors_;
    std::map<uint64_t, MdiskLayout> layouts_;
    FreeSpace extents_;
    FreeSpace map_chunks_;
};

}  // namespace svc::vdisk
