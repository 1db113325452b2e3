// Every vdisk's stack, from its volume in the cache down to the back end. It belongs to the shard.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <unordered_map>

#include "core/link.h"
#include "drivers/backend/backend.h"
#include "mgmt/group/member.h"
#include "mgmt/records.h"

namespace svc::cache {
class Cache;
class CacheMemory;
class Volume;
}  // namespace svc::cache

namespace svc::vdisk {
class ManagedDisk;
class MdiskGroup;
}  // namespace svc::vdisk

namespace svc::mgmt {

class Storage {
public:
    using Done = std::function<void(Status)>;

    Storage(Reactor& reactor, backend::BackendConfig config);
    ~Storage();

    backend::Backend& backend() { return backend_; }
    // Before the first vdisk. A single node has no link.
    void open_cache(cache::CacheMemory& memory, Link* link);
    cache::Cache& cache() { return *cache_; }

    // These take a managed mdisk, which the back end has already.
    void add_to_pool(uint64_t pool, const backend::MdiskRecord& disk);
    void remove_from_pool(uint64_t pool, uint64_t mdisk);

    group::VdiskConfig add_vdisk(const Vdisk& vdisk);
    void grow(const Vdisk& vdisk);
    // No write that this node has given up, or has yet to fence, can land on its mdisks.
    bool is_settled(uint64_t serial) const;
    bool has_vdisk(uint64_t serial) const { return stacks_.contains(serial); }
    cache::Volume& volume(uint64_t serial) { return *stacks_.at(serial).volume; }

    // Those of one vdisk run one after another. Any that is behind its removal ends as `offline`.
    void drain(uint64_t serial, Done done);
    void set_cached(uint64_t serial, bool cached, Done done);
    // Once the SCSI layer has let go of it. Its dirty data is thrown away.
    void remove_vdisk(uint64_t serial, Done done);

private:
    struct Control {
        std::function<void(Done)> start;
        Done done;
    };
    struct Stack {
        std::unique_ptr<vdisk::ManagedDisk> managed;  // Null in image mode.
        cache::Volume* volume = nullptr;
        std::vector<uint64_t> mdisks;
        std::list<Control> controls;  // The first is under way.
    };
    struct Group {
        std::unique_ptr<vdisk::MdiskGroup> mdisks;
        size_t count = 0;
    };

    void enqueue(uint64_t serial, Control control);
    void start_control(uint64_t serial);

    Shard& shard_;
    backend::Backend backend_;
    std::unordered_map<uint64_t, Group> groups_;  // By pool, for as long as it has a managed mdisk.
    std::unordered_map<uint64_t, Stack> stacks_;
    std::unique_ptr<cache::Cache> cache_;
};

}  // namespace svc::mgmt
