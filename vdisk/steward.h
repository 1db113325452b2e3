// What the layers under the cache need of the node around them. Calls are made on the estate's shard and
// never block. Each `done` runs there, later.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "core/block_device.h"

namespace svc::vdisk {

class Steward {
public:
    using Done = std::function<void(Status)>;

    // As `StateStore` keeps reservations: `done(true)` once whoever serves next will have them, and
    // `done(false)` if the old ones still stand. A vdisk has one save under way at most.
    virtual std::vector<std::byte> stored_marks(uint64_t vdisk) = 0;
    virtual void store_marks(uint64_t vdisk, std::vector<std::byte> marks, CallbackOf<bool> done) = 0;

    // The vdisk's `cache::Volume` has these four. For one that has gone, the first two end as `offline`, and
    // the others do nothing.
    virtual void drain(uint64_t vdisk, Done done) = 0;
    virtual void hold(uint64_t vdisk, Done done) = 0;
    virtual void release(uint64_t vdisk, bool forget_pages) = 0;
    virtual void set_prepared(uint64_t vdisk, bool prepared) = 0;

    // The vdisk's device may answer differently about itself.
    virtual void on_device_changed(uint64_t vdisk) = 0;
    // `Estate::take_findings` has something. It is said again each second for as long as that holds.
    virtual void on_findings() = 0;

    // No other node can have become the owner of what this one has claimed.
    virtual bool has_lease() = 0;
    // No write that this node has given up, or has yet to fence, can land on it.
    virtual bool is_mdisk_settled(uint64_t mdisk) = 0;

protected:
    ~Steward() = default;
};

}  // namespace svc::vdisk
