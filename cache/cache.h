// The node's write-back cache. It belongs to one shard, and is called only there.
//
// At start: add a volume for every configured vdisk, offline or not, then `recover`, and only then let hosts
// in. In a pair, `Mirror::recover` and `Volume::take_over` do that instead.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "cache/cache_memory.h"
#include "cache/mirror.h"
#include "cache/volume.h"

namespace svc::cache {

class Cache {
public:
    Cache(Shard& shard, CacheMemory& memory);
    // For a pair: volumes start idle, and the mirror recovers. Throws Error if the memory is smaller than
    // `CacheMemory::min_pair_bytes`.
    Cache(Shard& shard, CacheMemory& memory, Link& link);

    Mirror& mirror() { return *mirror_; }
    // With a UPS, FUA and flushes ask no more than a plain write does, while a volume is in write-back.
    void set_power_protected(bool on) { policy_.power_protected = on; }

    // `lower` is a managed vdisk's device, or an image-mode mdisk, and must outlive the volume.
    Volume& add_volume(BlockDevice& lower, const VolumeOptions& options);
    // Throws the vdisk's dirty pages away, so store its removal first (and `drain` before that, if its data
    // must survive). Hosts' requests and leases must have ended. Once `done` runs, from the run queue,
    // nothing of it is in flight and the volume is gone.
    void remove_volume(uint64_t serial, std::function<void()> done);

    // Takes over the dirty pages of the last run. If any fail their checksums, `record_corrupt` is first
    // given the serials of their vdisks, and must store durably that they are corrupt before it returns: the
    // evidence is gone afterwards. Their volumes are then marked so. It may block, as no host is waiting yet.
    void recover(const std::function<void(const std::vector<uint64_t>&)>& record_corrupt);

    // Drains every volume, and reports the first failure. Stop the hosts first. With no volumes, `done` runs
    // at once.
    void drain(const Volume::Done& done);

    // Write leases for commands' parameter data, which never wait for a back end.
    BufferSource& parameter_buffers() { return parameter_leases_; }
    // In a pair, the same for tasks that go to the partner. They never wait for its cache either.
    BufferSource& forward_buffers() { return forward_leases_; }

    uint64_t dirty_pages() const;  // Copies do not count.
    // Frames that are dirty, leased or copies.
    uint64_t busy_pages() const { return table_.pinned_frames(); }

private:
    friend class Mirror;
    struct Entry {
        std::unique_ptr<Volume> volume;
        uint64_t pool;
    };

    Cache(Shard& shard, CacheMemory& memory, uint32_t forward_pages);
    void share_out();

    Shard& shard_;
    PageTable table_;
    uint32_t parameter_pages_;
    uint32_t forward_pages_;
    uint32_t forward_limit_ = 0;
    uint32_t read_pages_;
    uint32_t write_pages_;
    uint32_t write_limit_ = 0;  // Of those, the ones that may be used now.
    WaitChannel parameter_credits_;
    WaitChannel forward_credits_;
    WaitChannel read_credits_;
    WaitChannel write_credits_;
    Quota parameter_quota_;
    LeaseSource parameter_leases_;
    Quota forward_quota_;
    LeaseSource forward_leases_;
    Policy policy_;
    std::unique_ptr<Mirror> mirror_;
    std::map<uint64_t, Partition> partitions_;
    std::unordered_map<uint64_t, Entry> volumes_;
};

}  // namespace svc::cache
