// A home's slice of the cache, and the vdisks in it. It belongs to that home's shard.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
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

// Stands in for a device, and sends its requests to that or, from some time on, to another.
class Junction final : public BlockDevice {
public:
    Junction(const BlockDevice& described, BlockDevice& route) : described_(described), route_(&route) {}

    void divert(BlockDevice& route) { route_ = &route; }

    void submit(BlockIo& io) override { route_->submit(io); }
    uint64_t sectors() const override { return described_.sectors(); }
    bool online() const override { return described_.online(); }
    uint32_t max_atomic_sectors() const override { return described_.max_atomic_sectors(); }
    uint32_t unmap_granularity_sectors() const override { return described_.unmap_granularity_sectors(); }
    bool has_write_cache() const override { return described_.has_write_cache(); }

private:
    const BlockDevice& described_;
    BlockDevice* route_;
};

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

    // Sends hosts' requests by way of `detour`, until the volume's removal, which waits for `let_go`.
    void divert(uint64_t serial, BlockDevice& detour, std::function<void(std::function<void()>)> let_go);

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
        std::optional<Junction> front;
        std::function<void(std::function<void()>)> let_go;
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
