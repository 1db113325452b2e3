// A `BufferSource` on the heap, for tests that have no cache. Each lease gets fresh pages full of junk and
// frees them on release, so that a sanitizer sees any later use. A read lease has its pages from the start,
// as `MemoryDisk` expects.
#pragma once

#include "core/buffer_source.h"

namespace svc::test {

class HeapBuffers final : public BufferSource {
public:
    explicit HeapBuffers(RunQueue& run_queue, uint32_t capacity_pages = 4 * max_io_pages)
        : capacity_pages_(capacity_pages),
          for_reads_(run_queue, capacity_pages),
          for_writes_(run_queue, capacity_pages) {}

    bool acquire(PageLease& lease, PageLease::Purpose purpose, uint64_t sector, uint32_t bytes,
                 Callback ready) override;
    void release(PageLease& lease) override;
    uint32_t capacity_pages() const override { return capacity_pages_; }

    uint32_t leased_pages() const { return leased_pages_; }

private:
    WaitChannel& free_pages(const PageLease& lease) {
        return lease.purpose == PageLease::Purpose::read ? for_reads_ : for_writes_;
    }
    void supply(PageLease& lease);

    uint32_t capacity_pages_;
    uint32_t leased_pages_ = 0;
    WaitChannel for_reads_;
    WaitChannel for_writes_;
};

}  // namespace svc::test
