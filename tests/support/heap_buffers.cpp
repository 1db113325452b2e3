#include "tests/support/heap_buffers.h"

#include <cstring>
#include <utility>

namespace svc::test {

namespace {
enum Stage : uint8_t { idle, waiting, held };
}

bool HeapBuffers::acquire(PageLease& lease, PageLease::Purpose purpose, uint64_t sector, uint32_t bytes,
                          Callback ready) {
    ASSERT(lease.stage == idle && bytes > 0 && bytes <= max_io_bytes);
    lease.purpose = purpose;
    lease.offset = static_cast<uint32_t>(sector % page_sectors) * sector_bytes;
    lease.size = bytes;
    lease.ready = ready;
    lease.stage = waiting;
    const auto resume = [this, &lease] {
        supply(lease);
        lease.ready();
    };
    if (!free_pages(lease).sched_wait_n(lease.span().page_count(), lease.wait, resume)) return false;
    supply(lease);
    return true;
}

void HeapBuffers::supply(PageLease& lease) {
    const uint32_t count = lease.span().page_count();
    for (std::byte*& page : std::span(lease.pages).first(count)) {
        page = new std::byte[page_bytes];
        std::memset(page, 0xdb, page_bytes);
    }
    leased_pages_ += count;
    lease.stage = held;
}

void HeapBuffers::release(PageLease& lease) {
    wait_cancel(lease.wait);
    if (std::exchange(lease.stage, idle) != held) return;
    const uint32_t count = lease.span().page_count();
    for (const std::byte* page : std::span(lease.pages).first(count)) delete[] page;
    leased_pages_ -= count;
    free_pages(lease).sched_signal_n(count);
}

}  // namespace svc::test
