// FlashCopy: giving links their grains, and what happens when that fails. The vdisk that is being written
// goes on, and the target stops.
#include <fmt/core.h>

#include "vdisk/events.h"
#include "vdisk/flash_copy.h"

namespace svc::vdisk {
namespace {

using Row = FlashBitmap::Row;

// How long a write waits for a target's mdisks to come back, and for its pool to give it an extent.
constexpr Nanos offline_patience = 8 * second;
constexpr Nanos space_patience = 30 * second;

}  // namespace

Task<FlashCopy::Verdict> FlashCopy::judge(const FlashLink& link, Status status, const Cause& cause) {
    if (link.plan.vital && link.is_live()) co_return Verdict::give_up;
    const bool may_pass = status == Status::offline || status == Status::space_pending;
    // In a restore the writer sees through its own snapshot, and would stop with it.
    for (const FlashLink* seen = cause.writer == nullptr ? nullptr : cause.writer->view(); seen != nullptr;
         seen = seen->parent)
        if (seen->parent == &link && (may_pass || !link.is_live())) co_return Verdict::give_up;
    if (!may_pass) co_return Verdict::stop_target;
    if (cause.writer == nullptr || !cause.writer->online() || !grounds_.steward.has_lease())
        co_return Verdict::give_up;
    if (grounds_.shard.now() - cause.since >= (status == Status::offline ? offline_patience : space_patience))
        co_return Verdict::stop_target;
    co_await sleep_for(grounds_.shard, 100 * millisecond);
    co_return Verdict::retry;
}

Task<Status> FlashCopy::break_link(FlashLink& link, Status why) {
    const bool was_live = link.is_live();
    const bool stored = co_await link.target.ledger_.add_flag(link.run(), mark::broken);
    if (stored && was_live && !link.is_live())
        grounds_.raise(flashcopy_stopped, link.plan.target,
                       fmt::format("a grain could not be copied ({}); put that right, and start it again",
                                   describe(why)));
    co_return stored ? Status::ok : Status::offline;
}

Task<Status> FlashCopy::note_change(FlashLink& link, Range range, Cause& cause) {
    while (link.is_watching()) {
        if (!link.target.is_claimed()) co_return Status::offline;
        const Stretch noted = co_await link.bitmap().stretch(Row::changed, range);
        Status status = noted.status;
        if (status == Status::ok && !(noted.is_set && noted.end == range.end))
            status = co_await link.bitmap().set(Row::changed, range);
        if (status == Status::ok) break;
        const Verdict verdict = co_await judge(link, status, cause);
        if (verdict == Verdict::give_up) co_return status;
        if (verdict == Verdict::stop_target) co_return co_await break_link(link, status);
    }
    co_return Status::ok;
}

Task<Status> FlashCopy::protect_all(const std::vector<FlashLink*>& links, Range range, Cause& cause) {
    Status status = Status::ok;
    for (FlashLink* link : links)
        if (status == Status::ok) status = co_await protect(*link, range, cause);
    co_return status;
}

// Afterwards no live link, from this one down, sees the range through this one's parent.
Task<Status> FlashCopy::protect(FlashLink& link, Range range, Cause& cause) {
    if (!link.awaits_start() && !link.target.is_claimed()) co_return Status::offline;
    while (!range.empty() && (link.is_live() || link.has_live_descendant())) {
        const bool is_live = link.is_live();
        Stretch had{Status::ok, true, range.end};
        if (is_live)
            had.status = co_await fill(link, range, cause);
        else
            had = co_await link.has(range);

        Status status = had.status;
        if (status == Status::ok) {
            if (!had.is_set) status = co_await protect_all(link.children, {range.begin, had.end}, cause);
            range.begin = had.end;
        } else {
            const Verdict verdict = co_await judge(link, status, cause);
            if (verdict == Verdict::retry) continue;
            if (verdict == Verdict::give_up) co_return status;
            if (!is_live) co_return co_await abandon_descendants(link, range);
            status = co_await break_link(link, status);
        }
        if (status != Status::ok) co_return status;
    }
    co_return Status::ok;
}

// Its bitmap cannot be read, so nobody knows what they see through it.
Task<Status> FlashCopy::abandon_descendants(FlashLink& link, Range range) {
    for (FlashLink* child : link.children) {
        const Stretch had = co_await child->has(range);
        if (had.status == Status::ok && had.is_set && had.end == range.end) continue;
        Status status = Status::ok;
        if (child->is_live()) status = co_await break_link(*child, Status::offline);
        if (status == Status::ok) status = co_await abandon_descendants(*child, range);
        if (status != Status::ok) co_return status;
    }
    co_return Status::ok;
}

Task<Status> FlashCopy::fill(FlashLink& link, Range range, Cause& cause) {
    FlashCopy& target = link.target;
    for (Stretch had; !range.empty(); range.begin = had.end) {
        had = co_await link.has(range);
        if (had.status != Status::ok) co_return had.status;
        if (had.is_set) continue;
        Holder holder;
        for (Range rest{range.begin, had.end}; !rest.empty(); rest.begin = holder.end) {
            holder = co_await find_holder(link.parent, link.root, rest);
            Status status = holder.status;
            // In a restore, what has not changed since the snapshot is in place already.
            if (status == Status::ok && holder.vdisk != &target) {
                const Range part{rest.begin, holder.end};
                status = co_await protect_all(target.dependants_, part, cause);
                if (status == Status::ok)
                    status = co_await copy(holder.vdisk->storage_, target.storage_, part, cause);
            }
            if (status != Status::ok) co_return status;
        }
        const Status status = co_await link.bitmap().set(Row::has, {range.begin, had.end});
        if (status != Status::ok) co_return status;
    }
    co_return Status::ok;
}

Task<Status> FlashCopy::copy(Mirror& from, Mirror& to, Range range, Cause& cause) {
    while (!range.empty()) {
        const Stretch mapped = co_await from.probe(range);
        if (mapped.status != Status::ok) co_return mapped.status;
        Access access = Access::of(Operation::unmap, {range.begin, mapped.end});
        Buffer buffer(grounds_, graph_->buffers);
        Status status = Status::ok;
        if (mapped.is_set) {
            access.end = std::min(access.end, access.begin + max_io_sectors);
            co_await buffer.borrow();
            access.data = buffer.span(access.size());
            status = co_await from.read(access.as(Operation::read));
            access = access.as_copy();
        }
        if (status == Status::ok) status = co_await to.write(access);
        if (status != Status::ok) co_return status;
        if (mapped.is_set || !to.unmaps_cheaply()) cause.copied_sectors += access.size();
        range.begin = access.end;
    }
    co_return Status::ok;
}

}  // namespace svc::vdisk
