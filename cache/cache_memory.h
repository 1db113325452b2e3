// The cache's frames and their descriptors, in a shared-memory file that outlasts the process. It is cut
// into slices, one for each shard that has a Cache.
//
// Management keeps two numbers for it: the ID of the cache that may hold dirty data, or 0, and a floor.
//   start   construct with those; apply `lost()`; store `id()`; recover; store `floor()`; only then serve
//   stop    if `Cache::drain` succeeded: stop the shards, store ID 0, `remove()`
//           if not, or on SIGPWR:        stop the shards, `dump()`, `remove()`
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "cache/cache_slice.h"
#include "core/file_descriptor.h"
#include "core/mapping.h"
#include "core/random.h"

namespace svc::cache {

class CacheMemory {
public:
    static constexpr uint64_t min_bytes = 4 << 20;  // Of each slice.
    static constexpr uint64_t min_pair_bytes = 8 << 20;
    static constexpr uint64_t max_bytes = uint64_t{4} << 40;
    static constexpr uint32_t max_slices = Header::max_slices;

    struct Options {
        std::string memory_path;  // In `memory_dir`, under a name that is this node's alone.
        std::string dump_path;    // In `state_dir`.
        uint64_t bytes = 0;       // A cache that is kept or restored keeps its old size until a clean stop.
        uint64_t dirty_id = 0;
        uint64_t floor = 0;  // Memory or a dump that has seen fewer writes is an old copy.
        // For a pair, whose other cache may have the data: a damaged or stale file is renamed, not refused.
        bool set_aside = false;
        // A wish: there are fewer if they would be too small, and a cache that is kept or restored keeps its
        // own.
        uint32_t slices = 1;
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
    // Before any slice's first destage, once all have forgotten their half-committed frames: a dump could now
    // bring old data back, so this removes it durably, and raises the floor above any copy of it. Call it on
    // the first slice's thread.
    void end_recovery();
    bool recovery_ended() const { return recovery_ended_; }
    void remove() const;
    // The next run waits until this is closed. Whatever may write to frames after a kill must keep it open.
    int file() const { return file_.get(); }

    // All I/O buffers lie in here.
    std::span<std::byte> pages() const { return pages_; }
    uint32_t slices() const { return static_cast<uint32_t>(slices_.size()); }
    CacheSlice& slice(uint32_t number) { return slices_.at(number); }
    const CacheSlice& slice(uint32_t number) const { return slices_.at(number); }

private:
    void open_file();
    bool attempt(bool (CacheMemory::*source)(), Random& random);
    void check_floor(const Header& header, const std::string& path) const;
    bool reopen();
    void create(uint64_t id, uint64_t frames, uint64_t slice_count);
    void map(uint64_t frames, uint64_t slice_count, uint64_t file_size);
    void seal();
    bool restore();

    Options options_;
    std::string set_aside_reason_;
    FileDescriptor file_;
    Mapping mapping_;
    Header* header_ = nullptr;
    std::span<std::byte> pages_;
    std::vector<CacheSlice> slices_;
    bool recovery_ended_ = false;
};

}  // namespace svc::cache
