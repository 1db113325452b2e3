// The free space of every pool, which follows from the configuration: what no plan holds.
#pragma once

#include "mgmt/configuration.h"
#include "vdisk/books.h"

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
    void apply(const Changes& changes);

    const vdisk::Books& books() const { return books_; }
    vdisk::Books& books() { return books_; }
    MdiskSpace of(const Mdisk& mdisk) const;
    uint64_t extents() const { return extents_; }

private:
    void remove_mdisk(const Mdisk& mdisk);
    void add_mdisk(const Mdisk& mdisk);

    vdisk::Books books_;
    uint64_t extents_ = 0;
};

}  // namespace svc::mgmt
