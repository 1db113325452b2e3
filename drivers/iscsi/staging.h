// Where data that a host sent unasked waits until its command has pages. A connection therefore never stops
// reading: pings, aborts and the data of other commands get past a write that cannot go on.
//
// One bounded pool serves every session. Nobody waits for it: a command that finds no room loses its data,
// and the host is told TASK SET FULL. A part of the pool is kept for sessions that have nothing staged, so
// that those behind a sick array cannot starve the rest.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "core/page_buffer.h"

namespace svc::iscsi {

class StagingPool {
public:
    StagingPool(uint32_t pages, uint32_t kept_pages);

    uint32_t free_pages() const { return free_pages_; }

private:
    friend class StagedBytes;

    std::byte* address(uint32_t page) const { return &memory_.bytes()[size_t{page} * page_bytes]; }

    PageBuffer memory_;
    std::vector<uint32_t> next_;  // Chains each command's pages, and the free ones.
    uint32_t first_free_ = 0;
    uint32_t free_pages_;
    uint32_t kept_pages_;
};

// One session's use of the pool.
struct StagingAccount {
    StagingPool& pool;
    uint32_t pages = 0;
};

// One command's queue of bytes.
class StagedBytes {
public:
    explicit StagedBytes(StagingAccount& account) : account_(account) {}

    // The first call takes room for `bytes_to_come`, these included. False if there is none.
    bool append(std::span<const std::byte> bytes, uint32_t bytes_to_come);
    // Moves as many as fit, oldest first, and returns how many.
    uint32_t move_to(PageSpan destination);
    void clear() {
        if (pages_ > 0) release();
    }

private:
    struct Cursor {
        uint32_t page = 0;
        uint32_t offset = 0;
    };

    bool reserve(uint32_t bytes);
    void release();
    std::span<std::byte> advance(Cursor& cursor, size_t most) const;

    StagingAccount& account_;
    uint32_t first_page_ = 0;
    uint32_t last_page_ = 0;
    uint32_t pages_ = 0;
    uint32_t size_ = 0;
    Cursor head_;
    Cursor tail_;
};

}  // namespace svc::iscsi
