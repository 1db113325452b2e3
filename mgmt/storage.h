// Every vdisk's stack, from under its cache down to the back end. It belongs to the first shard, so that an
// mdisk has one queue and one set of keys however many cores there are.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>

#include "core/bridge.h"
#include "drivers/backend/backend.h"
#include "mgmt/records.h"
#include "vdisk/estate.h"

namespace svc::mgmt {

namespace rescue {
class CopyKeeper;
}

class Storage {
public:
    struct Lower {
        BlockDevice* device = nullptr;     // For the vdisk's home.
        vdisk::Custody* layers = nullptr;  // For the first shard.
    };

    // A node with one shard has no mesh.
    Storage(Reactor& reactor, Mesh* mesh, backend::BackendConfig config, vdisk::Steward& steward);

    backend::Backend& backend() { return backend_; }
    vdisk::Estate& estate() { return estate_; }
    // Once, before any mdisk is attached. Writes to managed mdisks then pass it.
    void set_copy_keeper(rescue::CopyKeeper& keeper) { copy_keeper_ = &keeper; }
    rescue::CopyKeeper& copy_keeper() { return *copy_keeper_; }

    // Of an mdisk that the back end has. `pool` is 0 for an image.
    void attach_mdisk(const backend::MdiskRecord& disk, uint64_t pool);
    void detach_mdisk(uint64_t serial);
    bool is_mdisk_settled(uint64_t serial) const {
        return !attached_.contains(serial) || backend_.settled(serial);
    }

    // Once the estate has its plan.
    Lower add_vdisk(uint64_t serial, uint32_t home);
    bool has_vdisk(uint64_t serial) const { return stacks_.contains(serial); }
    // The first, for one that has gone.
    uint32_t home_of(uint64_t serial) const;
    // Its device may answer differently about itself.
    void refresh(uint64_t serial);
    // No write that this node has given up, or has yet to fence, can land on its mdisks.
    bool is_settled(uint64_t serial) const;
    // Once its volume has gone, and before its plan does.
    void remove_vdisk(uint64_t serial) { stacks_.erase(serial); }

    // A single node has custody of every vdisk; in a group, the member sees to that. These two come before
    // and after its cache adopts its dirty pages.
    void claim_all();
    void activate_all();
    // Does the same for new vdisks, between `activate_all` and `deactivate_all`.
    void take_custody(const std::vector<uint64_t>& serials);
    // Once the cache is idle. `done` may run at once.
    void deactivate(uint64_t serial, std::function<void()> done);
    void deactivate_all(const std::function<Callback()>& new_done);

private:
    struct Stack {
        uint32_t home = 0;
        std::unique_ptr<Bridge> bridge;  // Null if its home is this shard.
        bool active = false;
        std::vector<std::function<void()>> awaiting_rest;
    };

    backend::BackendConfig watched(backend::BackendConfig config);
    void refresh_bridges();
    void activate(uint64_t serial);

    Shard& shard_;
    Mesh* mesh_;
    rescue::CopyKeeper* copy_keeper_ = nullptr;
    WaitEntry refresh_entry_;
    std::map<uint32_t, Causeway> causeways_;  // By home.
    backend::Backend backend_;
    vdisk::Estate estate_;
    std::set<uint64_t> attached_;
    std::map<uint64_t, Stack> stacks_;
    bool has_custody_ = false;
};

}  // namespace svc::mgmt
