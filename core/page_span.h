// All I/O data lives in 4 KiB pages that need not be adjacent, and is passed as a list of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

namespace svc {

inline constexpr size_t cpu_line_bytes = 64;
inline constexpr uint32_t sector_bytes = 512;
inline constexpr uint32_t page_bytes = 4096;
inline constexpr uint32_t page_sectors = page_bytes / sector_bytes;

// The most data in one request. A larger SCSI command runs in pieces.
inline constexpr uint32_t max_io_bytes = 1 << 20;
inline constexpr uint32_t max_io_sectors = max_io_bytes / sector_bytes;
inline constexpr uint32_t max_io_pages = max_io_bytes / page_bytes + 1;  // One more, for an unaligned start.

constexpr uint64_t divide_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit; }
constexpr uint64_t round_up(uint64_t value, uint64_t unit) { return divide_up(value, unit) * unit; }
constexpr uint64_t round_down(uint64_t value, uint64_t unit) { return value - value % unit; }

// A view: it owns neither the list nor the pages.
struct PageSpan {
    std::byte** pages = nullptr;
    uint32_t offset = 0;  // Of the first byte, in the first page.
    uint32_t size = 0;

    uint32_t page_count() const { return static_cast<uint32_t>(divide_up(offset + size, page_bytes)); }

    PageSpan subspan(uint32_t start, uint32_t bytes) const {
        return {pages + (offset + start) / page_bytes, (offset + start) % page_bytes, bytes};
    }

    // The leading bytes that are adjacent in memory; at least one page's part, unless the span is empty.
    std::span<std::byte> first_run() const {
        if (size == 0) return {};
        uint32_t bytes = page_bytes - offset;
        for (uint32_t i = 1; bytes < size && pages[i] == pages[i - 1] + page_bytes; ++i) bytes += page_bytes;
        return {pages[0] + offset, std::min(bytes, size)};
    }

    void remove_prefix(uint32_t bytes) { *this = subspan(bytes, size - bytes); }

    template <class Visit>
    void for_each_run(Visit visit) const {
        for (PageSpan rest = *this; rest.size > 0;) {
            const std::span<std::byte> run = rest.first_run();
            visit(run);
            rest.remove_prefix(static_cast<uint32_t>(run.size()));
        }
    }

    // Each moves `size` bytes.
    void copy_from(const std::byte* source) const;
    void copy_from(PageSpan source) const;
    void copy_to(std::byte* destination) const;
    void fill_with_zeros() const;
    bool is_zero() const;
};

// Up to `max_io_bytes` of zeros, only ever to be read.
PageSpan zero_span(uint32_t bytes);

}  // namespace svc
