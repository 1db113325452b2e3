#include "vdisk/relocator.h"

#include "vdisk/events.h"

namespace svc::vdisk {
namespace {

uint64_t sector_of(const MdiskProxy& mdisk, bool chunks, uint64_t unit) {
    return chunks ? mdisk.layout.map_sector + unit * map_chunk_sectors
                  : mdisk.layout.data_sector + unit * mdisk.group->extent_sectors();
}

}  // namespace

Relocator::Relocator(Grounds& grounds, Ledger& ledger, uint64_t vdisk, const Move& move)
    : grounds_(grounds),
      ledger_(ledger),
      vdisk_(vdisk),
      id_(move.id),
      from_(grounds.mdisk(move.from.mdisk)),
      to_(grounds.mdisk(move.to.mdisk)),
      range_{sector_of(from_, move.chunks, move.from.first),
             sector_of(from_, move.chunks, move.from.first + move.count)},
      destination_(sector_of(to_, move.chunks, move.to.first)),
      cursor_(range_.begin),
      lock_(grounds.shard.run_queue()) {}

void Relocator::submit(BlockIo& io) {
    if (io.sector < range_.begin || io.sector >= range_.end) return from_.submit(io);
    grounds_.errands.spawn(serve(io));
}

Task<> Relocator::serve(BlockIo& io) {
    const Access access = Access::of(io);
    Hold hold(lock_);
    if (io.operation != Operation::read) co_await hold.share(access);
    Status status = Status::ok;
    if (is_switched())
        status = co_await perform(to_, moved(access));
    else if (io.operation == Operation::write && access.begin < cursor_)
        status = co_await write(access);
    else
        status = co_await perform(from_, access);
    io.complete(grounds_.shard.run_queue(), status);
}

Task<Status> Relocator::write(Access access) {
    Fork fork(grounds_.shard.run_queue());
    fork.add(perform(to_, moved(access)));
    const Status status = co_await perform(from_, access);
    const Status copy_status = co_await fork.join();
    if (status != Status::ok || copy_status != Status::ok) cursor_ = std::min(cursor_, access.begin);
    co_return status;
}

Task<Nanos> Relocator::step(Pace pace) {
    if (is_switched() || has_given_up_ || pace.is_paused()) co_return until_stirred;
    Hold hold(lock_);
    if (cursor_ == range_.end) {
        co_await hold.own(range_);
        if (cursor_ != range_.end) co_return 0;
        const bool stored = co_await ledger_.add_flag(id_, mark::switched);
        co_return stored ? until_stirred : retry_pause;
    }
    Buffer buffer(grounds_, grounds_.background);
    if (!buffer.try_borrow()) co_return buffer_pause;
    const Range range{cursor_, std::min(range_.end, cursor_ + pace.step_sectors())};
    co_await hold.own(range);
    const Access access = Access::of(Operation::read, range, buffer.span(range.size()));
    Status status = co_await perform(from_, access);
    if (status == Status::ok) status = co_await perform(to_, moved(access.as_copy()));
    if (status == Status::medium_error) {
        has_given_up_ = true;
        grounds_.raise(move_abandoned, vdisk_,
                       "an mdisk has a bad sector, so its extents stay; write over that, or migrate the "
                       "vdisk to another pool");
        co_return until_stirred;
    }
    if (status != Status::ok) co_return retry_pause;
    if (cursor_ == range.begin) cursor_ = range.end;
    co_return pace.pause_after(range.size());
}

}  // namespace svc::vdisk
