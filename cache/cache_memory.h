// The cache's frames and their descriptors, in a shared-memory file that outlasts the process.
//
// Management keeps two numbers for it: the ID of the cache that may hold dirty data, or 0, and a floor.
//   start   construct with those; apply `lost()`; store `id()`; recover; store `floor()`; only then serve
//   stop    if `Cache::drain` succeeded: stop the shard, store ID 0, `remove()`
//           if not, or on SIGPWR:        stop the shard, `dump()`, `remove()`
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string>

#include "cache/format.h"
#include "core/file_descriptor.h"
#include "core/mapping.h"
#include "core/random.h"

namespace svc::cache {

class CacheMemory {
public:
    static constexpr uint64_t min_bytes = 4 << 20;
    static constexpr uint64_t min_pair_bytes = 8 << 20;
    static constexpr uint64_t max_bytes = uint64_t{4} << 40;

    struct Options {
        std::string memory_path;  // In `memory_dir`, under a name that is this node's alone.
        std::string dump_path;    // In `state_dir`.
        uint64_t bytes = 0;       // A cache that is kept or restored keeps its old size until a clean stop.
        uint64_t dirty_id = 0;
        uint64_t floor = 0;  // Memory or a dump that has seen fewer writes is an old copy.
        // For a pair, whose other cache may have the data: a damaged or stale file is renamed, not refused.
        bool set_aside = false;
    };

    // Opens the memory that the last run left, or restores its dump, or makes new memory. Throws Error.
    CacheMemory(Options options, Random& random);

    uint64_t id() const { return header_->id; }
    // The last run may have held dirty data, and neither its memory nor a dump is left.
    bool lost() const { return options_.dirty_id != 0 && options_.dirty_id != id(); }
    // Why a file was set aside, and under which name; else empty.
    const std::string& set_aside_reason() const { return set_aside_reason_; }
    // Recovery raises it. It then stands still, so any thread may ask.
    uint64_t floor() const { return options_.floor; }
    // Saves the dirty frames durably. Throws Error, and the memory is then still whole.
    void dump() const;
    // Before the first destage, once half-committed frames are forgotten: a dump could now bring old data
    // back, so this removes it durably, and raises the floor above any copy of it.
    void end_recovery();
    void remove() const;
    // The next run waits until this is closed. Whatever may write to frames after a kill must keep it open.
    int file() const { return file_.get(); }

    // All I/O buffers lie in here.
    std::span<std::byte> pages() const { return {frames_, size_t{frame_count_} * page_bytes}; }
    uint32_t frame_count() const { return frame_count_; }
    std::byte* frame(uint32_t number) const { return frames_ + size_t{number} * page_bytes; }
    uint32_t frame_at(const std::byte* address) const {
        return static_cast<uint32_t>((address - frames_) / page_bytes);
    }

    const Descriptor& descriptor(uint32_t frame) const { return descriptors_[frame]; }
    uint64_t committed() const { return header_->committed; }
    // Adds a frame to write number `committed() + 1`, which counts from `commit` on.
    void describe(uint32_t frame, uint64_t vdisk, uint64_t page, SectorMask dirty);
    void commit() { publish(header_->committed, committed() + 1); }
    void forget(uint32_t frame) { publish(descriptors_[frame].sequence, 0); }
    // Every recovery will find this descriptor damaged.
    void spoil(uint32_t frame) { publish(descriptors_[frame].sequence, UINT64_MAX); }

private:
    // The process may die between any two stores, so these few keep their place among the others.
    static void publish(uint64_t& word, uint64_t value) {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        std::atomic_ref(word).store(value, std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }

    void open_file();
    bool attempt(bool (CacheMemory::*source)(), Random& random);
    void check_floor(const Header& header, const std::string& path) const;
    bool reopen();
    void create(uint64_t id, uint64_t frames);
    void map(uint64_t frames, uint64_t file_size);
    void seal();
    bool restore();

    Options options_;
    std::string set_aside_reason_;
    FileDescriptor file_;
    Mapping mapping_;
    Header* header_ = nullptr;
    Descriptor* descriptors_ = nullptr;
    std::byte* frames_ = nullptr;
    uint32_t frame_count_ = 0;
};

}  // namespace svc::cache
