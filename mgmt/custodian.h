// Whatever decides where and when the vdisks of this node's group are served: the node itself, or its member
// of an I/O group, whose calls these are. Each home has one.
#pragma once

#include <functional>

#include "mgmt/group/member.h"

namespace svc::mgmt {

// A group has let go of a vdisk that was removed or is moving.
struct Release {
    uint64_t vdisk = 0;
    uint64_t tenure = 0;
    std::vector<std::byte> state;
};

class Custodian {
public:
    virtual ~Custodian() = default;

    virtual void add_vdisk(group::VdiskConfig config) = 0;
    virtual void set_preferred_node(uint64_t serial, uint32_t node) = 0;
    virtual void retire_vdisk(uint64_t serial, bool keep_data) = 0;
    virtual void remove_vdisk(uint64_t serial, std::function<void()> done) = 0;
    virtual uint32_t owner_of(uint64_t serial) const = 0;
    // The dirty pages that this node holds for the partner.
    virtual uint64_t copies_of(uint64_t serial) const = 0;
};

}  // namespace svc::mgmt
