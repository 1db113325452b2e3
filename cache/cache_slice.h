// One shard's part of the cache's memory: frames, a descriptor for each, and the number of its last write.
// Frames are numbered within the slice. No two slices share a cache line, and each is used by one thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include "cache/format.h"

namespace svc::cache {

// The process may die between any two stores, so these few keep their place among the others.
inline void publish(uint64_t& word, uint64_t value) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::atomic_ref(word).store(value, std::memory_order_release);
    std::atomic_signal_fence(std::memory_order_seq_cst);
}

class CacheSlice {
public:
    CacheSlice(uint64_t& committed, std::span<Descriptor> descriptors, std::byte* frames)
        : committed_(&committed), descriptors_(descriptors), frames_(frames) {}

    uint32_t frame_count() const { return static_cast<uint32_t>(descriptors_.size()); }
    std::byte* frame(uint32_t number) const { return frames_ + size_t{number} * page_bytes; }
    uint32_t frame_at(const std::byte* address) const {
        return static_cast<uint32_t>((address - frames_) / page_bytes);
    }

    const Descriptor& descriptor(uint32_t frame) const { return descriptors_[frame]; }
    uint64_t committed() const { return *committed_; }
    // Adds a frame to write number `committed() + 1`, which counts from `commit` on.
    void describe(uint32_t frame, uint64_t vdisk, uint64_t page, SectorMask dirty);
    void commit() { publish(*committed_, committed() + 1); }
    void forget(uint32_t frame) { publish(descriptors_[frame].sequence, 0); }
    // Every recovery will find this descriptor damaged.
    void spoil(uint32_t frame) { publish(descriptors_[frame].sequence, UINT64_MAX); }

private:
    friend class CacheMemory;

    uint32_t described_frames() const;

    uint64_t* committed_;
    std::span<Descriptor> descriptors_;
    std::byte* frames_;
};

}  // namespace svc::cache
