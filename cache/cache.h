// The write-back cache in one slice of the memory. It belongs to one shard, and is called only there.
//
// At start: add a volume for every vdisk that is at home here, offline or not, then recover, and only then
// let hosts in. In a pair, `Mirror::recover` and `Volume::take_over` do that instead.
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

struct Salvage;

class Cache {
public:
    Cache(Shard& shard, CacheMemory& memory, uint32_t slice = 0);
    // For a pair: volumes start idle, and the mirror recovers. Throws Error if the memory is smaller than
    // `CacheMemory::min_pair_bytes`, or has several slices.
    Cache(Shard& shard, CacheMemory& memory, Link& link);
    ~Cache();

    Mirror& mirror() { return *mirror_; }
    // With a UPS, FUA and flushes ask no more than a plain write does, while a volume is in write-back.
    void set_power_protected(bool on) { policy_.power_protected = on; }

    // `lower` is a managed vdisk's device, or an image-mode mdisk, and must outlive the volume.
    Volume& add_volume(BlockDevice& lower, const VolumeOptions& options);
    // Throws the vdisk's dirty pages away, so store its removal first (and `drain` before that, if its data
    // must survive). Hosts' requests and leases must have ended. Once `done` runs, from the run queue,
    // nothing of it is in flight and the volume is gone.
    void remove_volume(uint64_t serial, std::function<void()> done);

    // Recovery takes over the dirty pages of the last run. Each step must have ended in every slice before
    // the next begins in any, and no volume may be added, removed or used meanwhile. A crash at any point is
    // safe.
    //   1. `examine`, which changes nothing that is stored. It blocks, as no host is waiting yet.
    //   2. Store durably that the `corrupt` vdisks are so.
    //   3. `discard_unsound`, after which the evidence is gone, and so are the strangers' pages.
    //   4. `CacheMemory::end_recovery`, once.
    //   5. `adopt_sound`, which starts destage.
    struct Findings {
        std::vector<uint64_t> corrupt;  // Serials of vdisks that may have lost a page.
        // Serials that have dirty pages here and no volume. Go on only if those vdisks no longer exist.
        std::vector<uint64_t> strangers;
    };
    Findings examine();
    void discard_unsound();
    void adopt_sound();
    // All five steps, for a memory of one slice. `record_corrupt` is the second, and is skipped if there are
    // none.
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
    uint64_t free_pages() const { return table_.free_frames(); }
    uint64_t total_pages() const { return table_.memory().frame_count(); }

private:
    friend class Mirror;
    struct Entry {
        std::unique_ptr<Volume> volume;
        uint64_t pool;
    };

    Cache(Shard& shard, CacheMemory& memory, CacheSlice& slice, uint32_t forward_pages);
    void share_out();

    Shard& shard_;
    CacheMemory& memory_;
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
    std::unique_ptr<Salvage> salvage_;  // During recovery.
    std::map<uint64_t, Partition> partitions_;
    std::unordered_map<uint64_t, Entry> volumes_;
};

}  // namespace svc::cache
