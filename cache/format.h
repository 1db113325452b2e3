// What the cache stores: in its memory file, a header, a descriptor for each frame, and the frames; in a
// dump, the header and then, slice by slice, each dirty frame behind its descriptor. Both stay on one
// machine, so numbers are native.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

#include "cache/sector_mask.h"
#include "core/error.h"

namespace svc::cache {

// The file is torn, damaged or stale. Only whoever has the data elsewhere can go on without it.
struct UnusableFile : Error {
    UnusableFile(const std::string& file, const char* why, const char* way_out)
        : Error("{} {}; {}", file, why, way_out), path(file), problem(why) {}

    std::string path;
    const char* problem;
};

// Two cache lines long, because processors fetch them in pairs.
struct SliceHeader {
    // The last whole write. One store here commits all its pages; descriptors beyond it count for nothing.
    uint64_t committed;
    uint64_t dumped_frames;
    std::array<uint64_t, 14> reserved;
};
static_assert(sizeof(SliceHeader) == 128);

struct Header {
    static constexpr uint32_t max_slices = 64;
    static constexpr uint32_t current_version = 1;
    using Magic = std::array<char, 8>;
    static constexpr Magic memory_magic{'S', 'V', 'C', 'N', '-', 'M', 'E', 'M'};
    static constexpr Magic dump_magic{'S', 'V', 'C', 'N', '-', 'D', 'M', 'P'};

    uint32_t checksum() const;
    // Throws Error, naming `path`, unless this is a sound header of that kind that we can read. It is an
    // UnusableFile unless a newer svcnode could.
    void verify(const Magic& expected, const std::string& path) const;

    Magic magic;  // Written last: without it the file was never in use.
    uint32_t version;
    uint32_t
        crc;  // Of the fields from `id` on. Only in a dump, where they stand still, are `slices` among them.
    uint64_t id;
    uint64_t frames;
    uint64_t slice_count;
    std::array<char, 40> boot_id;
    std::array<uint64_t, 6> reserved;
    std::array<SliceHeader, max_slices> slices;
};
static_assert(offsetof(Header, slices) == sizeof(SliceHeader));

// Says that a frame holds dirty sectors. A newer one for the same page holds all of an older one's too.
struct Descriptor {
    uint64_t page() const { return place >> 8; }
    SectorMask dirty() const { return static_cast<SectorMask>(place); }
    uint32_t checksum() const;
    uint32_t data_checksum(const std::byte* frame) const;

    uint64_t sequence;  // Of the write; 0 if the frame is not dirty. Written last.
    uint64_t vdisk;
    uint64_t place;
    uint32_t data_crc;
    uint32_t crc;
};
static_assert(sizeof(Descriptor) == 32);

}  // namespace svc::cache
