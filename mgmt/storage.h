// Every vdisk's stack, from under its cache down to the back end. It belongs to the first shard, so that an
// mdisk has one queue and one set of keys however many cores there are.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <unordered_map>

#include "core/bridge.h"
#include "drivers/backend/backend.h"
#include "mgmt/records.h"

namespace svc::vdisk {
class ManagedDisk;
class MdiskGroup;
}  // namespace svc::vdisk

namespace svc::mgmt {

class Storage {
public:
    struct Lower {
        BlockDevice* device = nullptr;              // For the vdisk's home.
        std::function<void(Callback)> forget_maps;  // As in `group::VdiskConfig`. For the first shard.
    };

    // A node with one shard has no mesh.
    Storage(Reactor& reactor, Mesh* mesh, backend::BackendConfig config);
    ~Storage();

    backend::Backend& backend() { return backend_; }

    // These take a managed mdisk, which the back end has already.
    void add_to_pool(uint64_t pool, const backend::MdiskRecord& disk);
    void remove_from_pool(uint64_t pool, uint64_t mdisk);

    Lower add_vdisk(const Vdisk& vdisk, uint32_t home);
    bool has_vdisk(uint64_t serial) const { return stacks_.contains(serial); }
    // Does nothing if it has that size already.
    void grow(const Vdisk& vdisk);
    // No write that this node has given up, or has yet to fence, can land on its mdisks.
    bool is_settled(uint64_t serial) const;
    // Once its volume has gone.
    void remove_vdisk(uint64_t serial);

private:
    struct Stack {
        std::unique_ptr<vdisk::ManagedDisk> managed;  // Null in image mode.
        std::unique_ptr<Bridge> bridge;               // Null if its home is this shard.
        std::vector<uint64_t> mdisks;
    };
    struct Group {
        std::unique_ptr<vdisk::MdiskGroup> mdisks;
        size_t count = 0;
    };

    backend::BackendConfig watched(backend::BackendConfig config);
    void refresh_bridges();

    Shard& shard_;
    Mesh* mesh_;
    WaitEntry refresh_entry_;
    std::map<uint32_t, Causeway> causeways_;  // By home.
    backend::Backend backend_;
    std::unordered_map<uint64_t, Group> groups_;  // By pool, for as long as it has a managed mdisk.
    std::unordered_map<uint64_t, Stack> stacks_;
};

}  // namespace svc::mgmt
