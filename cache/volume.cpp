// Volume: hosts' requests.
#include "cache/volume.h"

#include "cache/mirror.h"

namespace svc::cache {

Volume::Volume(Shard& shard, PageTable& table, Partition& partition, const Policy& policy, Mirror* mirror,
               BlockDevice& lower, const VolumeOptions& options)
    : backing_{shard,
               table,
               lower,
               options.serial,
               table.new_key(),
               options.weight,
               mirror != nullptr ? &mirror->outbox_ : nullptr},
      partition_(partition),
      policy_(policy),
      mirror_(mirror),
      write_back_(backing_, partition.destager, [this] { space_.give_back_unused(); }),
      space_(backing_, partition, write_back_, pending_writes_,
             [this](BlockIo& io) { io.status == Status::ok ? dispatch(io) : finish(io, io.status); }),
      reader_(backing_, partition.transfers, [this](BlockIo& io) { finish(io, io.status); }),
      lock_(shard.run_queue()),
      cached_(options.cached),
      corrupt_(options.corrupt),
      owned_(mirror == nullptr) {}

bool Volume::online() const {
    if (online_checked_at_ != backing_.shard.now()) {
        online_checked_at_ = backing_.shard.now();
        lower_online_ = backing_.device.online();
    }
    return lower_online_ && !corrupt_;
}

void Volume::submit(BlockIo& io) {
    // A larger request overlaps its own misses, and its data would leave the processor's cache meanwhile.
    constexpr uint64_t max_gathered_sectors = 4 * page_sectors;
    arrivals_.push_back(io);
    if (io.operation > Operation::write || io.sectors > max_gathered_sectors) return admit_arrivals();
    backing_.table.expect(backing_.key, io.sector / page_sectors);
    if (!admission_.linked())
        backing_.shard.run_queue().sched_async(admission_, [this] { admit_arrivals(); });
}

void Volume::admit_arrivals() {
    while (!arrivals_.empty()) admit(arrivals_.pop_front());
}

void Volume::admit(BlockIo& io) {
    if (!owned_ || standing_down_ > 0 || !online()) return finish(io, Status::offline);
    if (io.operation == Operation::flush) {
        if (policy_.power_protected && in_write_back()) return finish(io, Status::ok);
        return write_back_.make_all_stable(io, io.done);
    }
    if (holds_ > 0) return held_.push_back(io);
    ASSERT(io.sectors > 0 && io.operation != Operation::discard && io.operation != Operation::reserve);
    // A query has its range destaged first, so it is kept short.
    constexpr uint64_t max_query_sectors = (64 << 20) / sector_bytes;
    if (io.operation == Operation::query && dirty_pages() + pending_writes_ > 0)
        io.sectors = std::min(io.sectors, max_query_sectors);
    // The common case takes no lock: with no exclusive hold, there is nothing to queue behind.
    if ((stays_in_cache(io) && !lock_.has_exclusive()) || lock(io, [this, &io] { execute(io); })) execute(io);
}

bool Volume::in_write_back() const {
    // While destage fails, a write that we acknowledged could only add to what is stranded.
    return cached_ && policy_.write_back && !write_through_ && !prepared_ && !write_back_.failing() &&
           !space_.is_short();
}

bool Volume::stays_in_cache(const BlockIo& io) const {
    return io.operation == Operation::write ? in_write_back()
                                            : cached_ && io.operation == Operation::read && !io.fua;
}

bool Volume::lock(BlockIo& io, Callback resume) {
    const bool changes = io.operation != Operation::read && io.operation != Operation::query;
    return lock_.acquire(io.hold, io.sector / page_sectors, divide_up(io.end(), page_sectors),
                         changes ? RangeLock::Mode::exclusive : RangeLock::Mode::shared, resume);
}

void Volume::execute(BlockIo& io) {
    if (io.operation == Operation::write || io.operation == Operation::write_atomic) {
        if (backing_.device.is_sparse()) return secure_space(io);
        space_.note_unreserved();
    }
    dispatch(io);
}

void Volume::secure_space(BlockIo& io) {
    // What goes round the cache needs no promise, as the back end itself answers it.
    const bool open = space_.open();
    if (open && (!stays_in_cache(io) || space_.try_reserve(io))) return dispatch(io);
    // The lock keeps its place, so no unmap can come between its reservation and its commit.
    const auto again = [this, &io] { execute(io); };
    if (!io.hold.linked() && !lock(io, again)) return;
    open ? space_.reserve(io) : space_.wait(io.wait, again);
}

void Volume::dispatch(BlockIo& io) {
    if (!stays_in_cache(io)) return after_pending_writes(io, [this, &io] { clear_the_way(io); });
    if (io.operation == Operation::write) return write(io);
    if (pending_writes_ > 0 && backing_.outbox->may_overlap(io, backing_.vdisk)) {
        // It keeps its place ahead of whatever goes round the cache later.
        ASSERT(io.hold.linked() || lock(io, {}));
        return backing_.outbox->follow(io, [this, &io] { read(io); });
    }
    read(io);
    read_ahead(io);
}

void Volume::read(BlockIo& io) {
    has_pages_ = true;
    if (reader_.pin(io, false)) {
        ++read_hits_;
        io.hit = true;
        return finish(io, Status::ok);
    }
    ++read_misses_;
    // Held while it fills, so that nothing changes these sectors on the back end behind its back.
    ASSERT(io.hold.linked() || lock(io, {}));
    reader_.fill(io);
}

void Volume::read_ahead(const BlockIo& io) {
    const uint64_t max_lead =
        std::min<uint64_t>(partition_.reads.limit / 4 * page_sectors, 8 * max_io_sectors);
    const StreamDetector::Range range = streams_.observe(io.sector, io.sectors, max_lead, sectors());
    // It never waits: a host's own read must not queue behind a guess.
    if (range.sectors == 0 || lock_.has_exclusive() || !partition_.read_aheads.slots().sched_try()) return;
    Partition::ReadAhead& ahead = partition_.read_aheads.take();
    const auto end = [&partition = partition_, &ahead] {
        partition.leases.release(ahead.lease);
        partition.read_aheads.give_back(ahead);
    };
    const auto bytes = static_cast<uint32_t>(range.sectors * sector_bytes);
    if (!buffers().acquire(ahead.lease, PageLease::Purpose::read, range.sector, bytes, {})) return end();
    ahead.io.prepare(Operation::read, range.sector, range.sectors, ahead.lease.span(), end);
    if (reader_.pin(ahead.io, true)) return end();
    ASSERT(lock(ahead.io, {}));
    reader_.fill(ahead.io);
}

void Volume::write(BlockIo& io) {
    if (backing_.outbox == nullptr) return commit(io);
    if (io.hold.linked()) lock_.release(io.hold);
    ++pending_writes_;
    // Whatever happens meanwhile, it is committed here too, so the partner never has a copy that no release
    // will end.
    backing_.outbox->mirror(io, backing_.vdisk, [this, &io] {
        --pending_writes_;
        commit(io);
    });
}

void Volume::commit(BlockIo& io) {
    has_pages_ = true;
    write_back_.commit(io);
    if ((!io.fua || policy_.power_protected) && in_write_back()) return finish(io, Status::ok);
    if (io.hold.linked()) lock_.release(io.hold);
    write_back_.make_range_stable(io, io.done);
}

void Volume::after_pending_writes(BlockIo& io, Callback then) {
    if (pending_writes_ == 0) return then();
    backing_.outbox->follow(io, then);
}

void Volume::after_releases(BlockIo& io, Callback then) {
    if (write_back_.releases_acked()) return then();
    backing_.outbox->follow(io, then);
}

void Volume::clear_the_way(BlockIo& io) {
    write_back_.make_range_stable(io, [this, &io] {
        if (io.status != Status::ok) return finish(io, io.status);
        if (!io.hold.exclusive) return go_round(io);
        // A takeover would write a copy that is left over what this request changes.
        after_releases(io, [this, &io] { go_round(io); });
    });
}

void Volume::go_round(BlockIo& io) {
    if (io.operation == Operation::read) {
        for (std::byte*& data : std::span(io.data.pages, io.data.page_count()))
            data = backing_.table.data_of(backing_.table.take());
    }
    if (io.hold.exclusive) drop_pages(io.hold.begin, io.hold.end);
    if (partition_.transfers.slots().sched_wait(io.wait, [this, &io] { send_down(io); })) send_down(io);
}

void Volume::send_down(BlockIo& io) {
    // The back end's limit may have fallen while the request waited.
    if (io.operation == Operation::write_atomic && io.sectors > max_atomic_sectors()) {
        partition_.transfers.slots().sched_signal();
        return finish(io, Status::failed);
    }
    BlockIo& transfer = partition_.transfers.take();
    transfer.prepare(io.operation, io.sector, io.sectors, io.data, [this, &io, &transfer] {
        io.sectors = transfer.sectors;
        io.mapped = transfer.mapped;
        finish(io, transfer.status);
        partition_.transfers.give_back(transfer);
    });
    backing_.submit(transfer);
}

void Volume::drop_pages(uint64_t begin, uint64_t end) {
    if (!has_pages_) return;
    PageTable& table = backing_.table;
    table.for_each_in(backing_.key, begin, end, [&table](Page& page) {
        ASSERT(page.dirty == 0);
        table.remove(page);
    });
}

void Volume::finish(BlockIo& io, Status status) {
    // In this order, so that `done` has run before anyone who waits for the lock does.
    io.complete(backing_.shard.run_queue(), status);
    if (io.hold.linked()) lock_.release(io.hold);
}

}  // namespace svc::cache
