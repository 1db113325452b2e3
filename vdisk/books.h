// Every plan, and the free space that follows from them. It is management's, on management's thread, and is
// not stored: at start, add the pools and mdisks, and apply all the records.
#pragma once

#include "vdisk/allocator.h"
#include "vdisk/catalog.h"

namespace svc::vdisk {

class Books {
public:
    void add_pool(uint64_t pool, uint64_t extent_sectors) { pools_.emplace(pool, extent_sectors); }
    // With its mdisks. Retired plans may go on naming those.
    void remove_pool(uint64_t pool);
    void add_mdisk(uint64_t pool, uint64_t mdisk, const MdiskLayout& layout);
    void remove_mdisk(uint64_t mdisk);

    // The two halves of `apply`, for when mdisks come and go in the same change: `take_out` what it replaces,
    // change the mdisks, and `put_in`. That throws Error if two records hold the same space.
    void take_out(const Update& update);
    void put_in(const Update& update);
    void apply(const Update& update) {
        take_out(update);
        put_in(update);
    }

    const Catalog& catalog() const { return catalog_; }
    const std::map<uint64_t, Allocator>& pools() const { return pools_; }
    const Allocator& allocator(uint64_t pool) const { return pools_.at(pool); }
    uint64_t pool_of(uint64_t mdisk) const { return mdisk_pools_.at(mdisk); }
    bool has_mdisk(uint64_t mdisk) const { return mdisk_pools_.contains(mdisk); }
    // Thin copies there should give back what they do not need.
    bool is_low(uint64_t pool) const;
    // Some plan has space there that will be free shortly.
    bool expects_space(uint64_t pool) const;

private:
    friend class Draft;

    void claim(const Placement& placement) { account(placement, &Allocator::claim); }
    void release(const Placement& placement) { account(placement, &Allocator::release); }
    void account(const Placement& placement, void (Allocator::*change)(const Placement&));

    Catalog catalog_;
    std::map<uint64_t, Allocator> pools_;
    std::map<uint64_t, uint64_t> mdisk_pools_;
    std::set<uint64_t> returning_;  // Plans that have a ceiling, shed space, or are retired.
};

}  // namespace svc::vdisk
