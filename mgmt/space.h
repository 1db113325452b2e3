// The free space of every pool. It is worked out from the configuration at start, and lags it in one way: a
// removed vdisk keeps its extents until its I/O has drained.
#pragma once

#include <map>

#include "mgmt/configuration.h"
#include "vdisk/allocator.h"

namespace svc::mgmt {

inline constexpr uint64_t max_extents = 4 << 20;  // In all pools together.

vdisk::MdiskLayout layout_of(const backend::MdiskRecord& disk);

struct MdiskSpace {
    uint64_t used() const { return capacity - free; }

    uint64_t capacity = 0;  // The bytes that vdisks can have.
    uint64_t free = 0;
};

class Space {
public:
    explicit Space(const Configuration& config);

    void add_pool(const Pool& pool) { pools_.emplace(pool.serial, pool.extent_bytes / sector_bytes); }
    void remove_pool(const Pool& pool) { pools_.erase(pool.serial); }
    // These take managed mdisks.
    void add_mdisk(const Mdisk& mdisk);
    void remove_mdisk(const Mdisk& mdisk);

    vdisk::Allocator& allocator(uint64_t pool) { return pools_.at(pool); }
    MdiskSpace of(const Mdisk& mdisk) const;
    uint64_t extents() const { return extents_; }

private:
    std::map<uint64_t, vdisk::Allocator> pools_;
    uint64_t extents_ = 0;
};

}  // namespace svc::mgmt
