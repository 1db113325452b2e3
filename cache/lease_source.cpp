#include "cache/lease_source.h"

#include <utility>

namespace svc::cache {

void resize(WaitChannel& credits, uint32_t& size, uint32_t new_size) {
    credits.overdraw(std::exchange(size, new_size));
    credits.sched_signal_n(new_size);
}

bool LeaseSource::acquire(PageLease& lease, PageLease::Purpose purpose, uint64_t sector, uint32_t bytes,
                          Callback ready) {
    ASSERT(lease.stage == idle && bytes > 0 && bytes <= max_io_bytes);
    lease.purpose = purpose;
    lease.offset = sector % page_sectors * sector_bytes;
    lease.size = bytes;
    lease.ready = ready;
    return advance(lease);
}

bool LeaseSource::advance(PageLease& lease) {
    Quota& quota = quota_of(lease);
    const uint32_t count = lease.span().page_count();
    const auto resume = [this, &lease] {
        if (advance(lease)) lease.ready();
    };
    while (++lease.stage != held) {
        if ((lease.stage == awaiting_share ? quota.share : quota.whole)
                .sched_wait_n(count, lease.wait, resume))
            continue;
        if (lease.purpose == PageLease::Purpose::write) writer_waits_();
        return false;
    }
    supply_pages(lease);
    return true;
}

void LeaseSource::supply_pages(PageLease& lease) {
    for (std::byte*& data : std::span(lease.pages).first(lease.span().page_count())) {
        data = nullptr;
        if (lease.purpose == PageLease::Purpose::read) continue;
        Page& page = table_.take();
        page.flags.leased = true;
        data = table_.data_of(page);
    }
}

void LeaseSource::release(PageLease& lease) {
    const uint8_t stage = std::exchange(lease.stage, idle);
    if (stage == idle) return;
    Quota& quota = quota_of(lease);
    uint32_t credits = lease.span().page_count();
    if (stage != held) {
        wait_cancel(lease.wait);
        if (stage == awaiting_whole) quota.share.sched_signal_n(credits);
        return;
    }
    // Last page first, so that the free list gives them out again in their order, and adjacent if they were.
    for (uint32_t i = credits; i-- > 0;) {
        if (lease.pages[i] == nullptr) continue;
        Page& page = table_.page_at(lease.pages[i]);
        if (lease.purpose == PageLease::Purpose::write) {
            page.flags.leased = false;
            credits -= page.dirty != 0 ? 1 : 0;
        }
        table_.unpin(page);
    }
    quota.give_back(credits);
}

}  // namespace svc::cache
