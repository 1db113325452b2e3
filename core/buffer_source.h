// Where a command gets the pages for its data. They are the cache's own, registered for RDMA, so data is
// never copied between a transport and the cache. A command takes all that it needs for one request at once.
#pragma once

#include <array>
#include <cstdint>

#include "core/page_span.h"
#include "core/sched.h"

namespace svc {

struct PageLease {
    enum class Purpose : uint8_t {
        // Good for one read, of exactly the leased range. The device supplies the pages, which others may
        // share: they are there once the read has succeeded, and must not be changed.
        read,
        // Fresh pages to fill, good for at most one write, of exactly the leased range. From its submission
        // on they may be read but not changed.
        write,
    };

    PageLease() {}  // NOLINT(modernize-use-equals-default): `pages` is left untouched until it is used.

    PageSpan span() { return {pages.data(), offset, size}; }

    // The source's own.
    Purpose purpose = Purpose::read;
    uint8_t stage = 0;
    uint32_t offset = 0;
    uint32_t size = 0;
    WaitEntry wait;
    Callback ready;
    std::array<std::byte*, max_io_pages> pages;
};

class BufferSource {
public:
    virtual ~BufferSource() = default;

    // Leases `bytes` (1 to `max_io_bytes`) for a request that starts at `sector`. True: the lease is yours
    // now. False: `ready` will run once it is. Whoever needs a write lease and a read lease takes them in
    // that order, and never holds two of one purpose, so that no wait can deadlock.
    virtual bool acquire(PageLease& lease, PageLease::Purpose purpose, uint64_t sector, uint32_t bytes,
                         Callback ready) = 0;
    // Also cancels a lease that is still waiting, and does nothing to an idle one.
    virtual void release(PageLease& lease) = 0;

    // How many pages can be leased at once for either purpose, so that callers can share them out fairly.
    virtual uint32_t capacity_pages() const = 0;
};

}  // namespace svc
