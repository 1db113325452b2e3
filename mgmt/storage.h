// Every vdisk's stack, from its volume in the cache down to the back end. It belongs to the shard.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "drivers/backend/backend.h"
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
    Storage(Reactor& reactor, backend::BackendConfig config);
    ~Storage();

    backend::Backend& backend() { return backend_; }
    // Before the first vdisk.
    void open_cache(cache::CacheMemory& memory);
    cache::Cache& cache() { return *cache_; }

    void add_pool(const Pool& pool);
    void remove_pool(const Pool& pool);
    // These take managed mdisks, which the back end has already.
    void add_to_pool(const Mdisk& mdisk);
    void remove_from_pool(const Mdisk& mdisk);

    // Returns what the SCSI layer needs of it, but for its saved state.
    scsi::DiskConfig add_vdisk(const Vdisk& vdisk);
    void grow(const Vdisk& vdisk);
    // Once the SCSI layer has let go of it. Its dirty data is thrown away.
    void remove_vdisk(uint64_t serial, Callback done);
    cache::Volume& volume(uint64_t serial) { return *stacks_.at(serial).volume; }

private:
    struct Stack {
        std::unique_ptr<vdisk::ManagedDisk> managed;  // Null in image mode.
        cache::Volume* volume = nullptr;
    };

    Shard& shard_;
    backend::Backend backend_;
    std::unordered_map<uint64_t, std::unique_ptr<vdisk::MdiskGroup>> groups_;
    std::unordered_map<uint64_t, Stack> stacks_;
    std::unique_ptr<cache::Cache> cache_;
};

}  // namespace svc::mgmt
