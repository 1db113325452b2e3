// Hands out frames under two quotas. A read lease holds its credits until it is released. A write lease holds
// one for each page, which passes to the page if it becomes dirty and comes back once it is stable.
#pragma once

#include <cstdint>

#include "cache/page_table.h"
#include "core/buffer_source.h"
#include "core/sched.h"

namespace svc::cache {

// Changes how many credits there are in all, whether they are held or not.
void resize(WaitChannel& credits, uint32_t& size, uint32_t new_size);

// Credits, one for each frame that cannot be evicted. They never exceed the cache's size, so whoever holds
// one always finds a frame. A lease takes all of its credits at once: first from its pool's share, so that a
// sick pool waits there and leaves the rest to others, and then from the whole.
struct Quota {
    Quota(RunQueue& run_queue, WaitChannel& whole_cache) : share(run_queue, 0), whole(whole_cache) {}

    void set_limit(uint32_t pages) { resize(share, limit, pages); }
    bool has_waiters() const { return share.has_waiters() || whole.has_waiters(); }
    void give_back(uint32_t pages) {
        share.sched_signal_n(pages);
        whole.sched_signal_n(pages);
    }
    void overdraw(uint32_t pages) {
        share.overdraw(pages);
        whole.overdraw(pages);
    }

    WaitChannel share;
    WaitChannel& whole;
    uint32_t limit = 0;
};

class LeaseSource final : public BufferSource {
public:
    // `writer_waits` is told whenever a write lease has to.
    LeaseSource(PageTable& table, Quota& reads, Quota& writes, Callback writer_waits)
        : table_(table), reads_(reads), writes_(writes), writer_waits_(writer_waits) {}

    bool acquire(PageLease& lease, PageLease::Purpose purpose, uint64_t sector, uint32_t bytes,
                 Callback ready) override;
    void release(PageLease& lease) override;
    uint32_t capacity_pages() const override { return std::min(reads_.limit, writes_.limit); }

private:
    enum Stage : uint8_t { idle, awaiting_share, awaiting_whole, held };

    Quota& quota_of(const PageLease& lease) const {
        return lease.purpose == PageLease::Purpose::read ? reads_ : writes_;
    }
    bool advance(PageLease& lease);
    void supply_pages(PageLease& lease);

    PageTable& table_;
    Quota& reads_;
    Quota& writes_;
    Callback writer_waits_;
};

}  // namespace svc::cache
