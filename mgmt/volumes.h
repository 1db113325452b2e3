// A home's slice of the cache, and the vdisks in it. It belongs to that home's shard.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <unordered_map>

#include "core/link.h"
#include "mgmt/group/member.h"
#include "mgmt/storage.h"

namespace svc::cache {
class Cache;
class CacheMemory;
class Volume;
}  // namespace svc::cache

namespace svc::mgmt {

class Volumes {
public:
    using Done = std::function<void(Status)>;

    explicit Volumes(Shard& shard);
    ~Volumes();

    // One of these comes before the first vdisk. Throws Error.
    void open_slice(cache::CacheMemory& memory, uint32_t slice);
    void open_mirrored(cache::CacheMemory& memory, Link& link);
    cache::Cache& cache() { return *cache_; }

    group::VdiskConfig add(const Vdisk& vdisk, Storage::Lower lower);
    bool has(uint64_t serial) const { return entries_.contains(serial); }
    cache::Volume& at(uint64_t serial) { return *entries_.at(serial).volume; }

    // Those of one vdisk run one after another. Any that is behind its removal ends as `offline`.
    void drain(uint64_t serial, Done done);
    void hold(uint64_t serial, Done done);
    void set_cached(uint64_t serial, bool cached, Done done);
    // Once the SCSI layer has let go of it. Its dirty data is thrown away, and what lies below it is idle.
    void remove(uint64_t serial, Done done);
    // After a hold has ended.
    void release(uint64_t serial, bool forget_pages);

private:
    struct Control {
        std::function<void(Done)> start;
        Done done;
    };
    struct Entry {
        cache::Volume* volume = nullptr;
        uint32_t holds = 0;
        std::list<Control> controls;  // The first is under way.
    };

    void enqueue(uint64_t serial, Control control);
    void start_control(uint64_t serial);

    Shard& shard_;
    std::unordered_map<uint64_t, Entry> entries_;
    std::unique_ptr<cache::Cache> cache_;
};

}  // namespace svc::mgmt
