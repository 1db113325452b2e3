// ThinMap: requests.
#include "vdisk/thin_map.h"

namespace svc::vdisk {
namespace {

// A request with data covers at most 33 grains, so one word has a bit for each. Without data, all are set.
bool has(uint64_t mask, Range grains, uint64_t grain) {
    return (mask >> (grain - grains.begin) % 64 & 1) != 0;
}

Access zeros(const Access& like, Range range) {
    return {range, Operation::write, zero_span(static_cast<uint32_t>(range.size() * sector_bytes)),
            like.weight, like.owner};
}

}  // namespace

ThinMap::ThinMap(Shard& shard, BlockDevice& extents, PagedMap& map, const ThinLayout& layout, uint64_t vdisk)
    : shard_(shard),
      extents_(extents),
      map_(map),
      layout_(layout),
      vdisk_(vdisk),
      mending_(shard.run_queue(), 1),
      lock_(shard.run_queue()),
      room_(shard.run_queue(), 0) {}

Range ThinMap::grains_in(Range range) const {
    return {range.begin / layout_.grain_sectors, divide_up(range.end, layout_.grain_sectors)};
}

Range ThinMap::whole_grains_in(Range range) const {
    return {divide_up(range.begin, layout_.grain_sectors), range.end >= sectors_
                                                               ? divide_up(sectors_, layout_.grain_sectors)
                                                               : range.end / layout_.grain_sectors};
}

Range ThinMap::sectors_of(const Run& run) const {
    return {run.grain * layout_.grain_sectors, (run.grain + run.count) * layout_.grain_sectors};
}

uint64_t ThinMap::sector_of(uint64_t slot) const {
    return (slot + slot / segment_grains() + 1) * layout_.grain_sectors;
}

Access ThinMap::in_place(const Access& access, const Run& run) const {
    const Range range = sectors_of(run);
    const Access part = access.within(range);
    return part.at(sector_of(run.slot) + part.begin - range.begin);
}

// Of an absent grain, just that one.
ThinMap::Run ThinMap::run_at(Range grains) const {
    Run run{grains.begin, index_.at(grains.begin).slot, 1};
    if (run.slot == GrainIndex::absent) return run;
    while (run.count < grains.size() && (run.slot + run.count) % segment_grains() != 0 &&
           index_.at(run.grain + run.count).slot == run.slot + run.count)
        ++run.count;
    return run;
}

// Those to which it writes something other than zeros.
uint64_t ThinMap::filled_grains(const Access& access) const {
    if (access.data.size == 0) return UINT64_MAX;
    const Range grains = grains_in(access);
    uint64_t mask = 0;
    for (uint64_t i = 0; i < grains.size(); ++i)
        if (!access.within(sectors_of({grains.begin + i, 0, 1})).data.is_zero()) mask |= uint64_t{1} << i;
    return mask;
}

void ThinMap::submit(BlockIo& io) {
    if (io.operation != Operation::flush) return errands_.spawn(serve(io));
    forget_promises(everything);
    io.complete(shard_.run_queue(), Status::ok);
}

Task<> ThinMap::serve(BlockIo& io) {
    ASSERT(io.sectors > 0 && io.end() <= sectors_);
    const Access access = Access::of(io);
    const Range grains = grains_in(access);
    Status status = Status::ok;
    if (!loaded_) status = co_await load();
    if (status != Status::ok) co_return io.complete(shard_.run_queue(), status);

    if (io.operation == Operation::write) {
        status = co_await write(access);
    } else if (io.operation == Operation::unmap) {
        status = co_await unmap(access);
    } else if (io.operation == Operation::reserve && io.fua) {
        status = co_await occupy(access);
    } else if (io.operation == Operation::reserve) {
        status = co_await await_promise(access);
    } else if (io.operation == Operation::read) {
        Hold hold(lock_);
        co_await hold.share(grains);
        if (!doubts_.empty()) status = co_await settle(grains);
        if (status == Status::ok) status = co_await transfer(access);
    } else {
        ASSERT(io.operation == Operation::query);
        status = co_await settle(grains);
        io.mapped = index_.at(grains.begin).slot != GrainIndex::absent;
        // A hole is found at once, but the end of the data only by walking it.
        const Range searched{grains.begin,
                             io.mapped ? std::min(grains.end, grains.begin + 8192) : grains.end};
        io.sectors =
            std::min(access.end, index_.find(searched, !io.mapped) * layout_.grain_sectors) - io.sector;
    }
    io.complete(shard_.run_queue(), status);
}

// A read, or a write that changes no slot.
Task<Status> ThinMap::transfer(Access access) {
    Range grains = grains_in(access);
    Run run = run_at(grains);
    if (run.count == grains.size() && run.slot != GrainIndex::absent)
        co_return co_await perform(extents_, in_place(access, run));
    Fork fork(shard_.run_queue());
    for (; !grains.empty(); grains.begin += run.count) {
        run = run_at(grains);
        if (run.slot != GrainIndex::absent)
            fork.add(perform(extents_, in_place(access, run)));
        else if (access.operation == Operation::read)
            access.within(sectors_of(run)).data.fill_with_zeros();
    }
    co_return co_await fork.join();
}

Task<Status> ThinMap::write(Access access) {
    const Range grains = grains_in(access);
    const Range whole = whole_grains_in(access);
    const uint64_t filled = filled_grains(access);
    const auto changes_slots = [&] {
        for (uint64_t grain = grains.begin; grain < grains.end; ++grain) {
            const bool present = index_.at(grain).slot != GrainIndex::absent;
            if (has(filled, grains, grain) ? !present : present && grain >= whole.begin && grain < whole.end)
                return true;
        }
        return false;
    };
    const Nanos deadline = shard_.now() + patience;
    Hold hold(lock_);
    for (bool exclusive = false;; hold.release()) {
        co_await hold.take(grains, exclusive ? RangeLock::Mode::exclusive : RangeLock::Mode::shared);
        Status status = Status::ok;
        if (!doubts_.empty()) status = co_await settle(grains);
        if (status != Status::ok) co_return status;
        if (!changes_slots()) {
            // Those that queued behind the write that allocated a grain must not go on one by one.
            if (!std::exchange(exclusive, false)) co_return co_await transfer(access);
        } else if (std::exchange(exclusive, true)) {
            const uint64_t missing = shortfall(grains, filled);
            if (missing == 0) co_return co_await rearrange(access, filled);
            hold.release();
            status = co_await await_room(missing, deadline);
            if (status != Status::ok) co_return status;
        }
    }
}

// All the slots are taken before anything waits.
Task<Status> ThinMap::rearrange(Access access, uint64_t filled) {
    const Range grains = grains_in(access);
    const Range whole = whole_grains_in(access);
    const auto is_emptied = [&](uint64_t grain) {
        return !has(filled, grains, grain) && grain >= whole.begin && grain < whole.end;
    };
    Fork fork(shard_.run_queue());
    Run run;
    for (uint64_t grain = grains.begin; grain < grains.end; grain += run.count) {
        run = run_at({grain, grains.end});
        if (run.slot != GrainIndex::absent) {
            uint64_t alike = 1;
            while (alike < run.count && is_emptied(grain + alike) == is_emptied(grain)) ++alike;
            run.count = alike;
            fork.add(is_emptied(grain) ? release(run) : perform(extents_, in_place(access, run)));
        } else if (has(filled, grains, grain)) {
            const uint64_t absent_end = index_.find({grain, grains.end}, true);
            while (grain + run.count < absent_end && has(filled, grains, grain + run.count)) ++run.count;
            run = take_slots(grain, run.count);
            for (uint64_t i = 0; i < run.count; ++i) index_.place(grain + i, run.slot + i);
            fork.add(allocate(access, run));
        }
    }
    review_growth();
    co_return co_await fork.join();
}

Task<Status> ThinMap::allocate(Access access, Run run) {
    const Range range = sectors_of(run);
    Fork fork(shard_.run_queue());
    fork.add(perform(extents_, in_place(access, run)));
    for (const Range padding : {Range{range.begin, access.begin}, Range{access.end, range.end}})
        if (!padding.empty()) fork.add(perform(extents_, in_place(zeros(access, padding), run)));
    Status status = co_await fork.join();
    if (status != Status::ok) {
        free_slots(run);
    } else {
        status = co_await store_entries(run, true);
        if (status != Status::ok) doubts_.push_back({run, false});
    }
    if (status != Status::ok)
        for (uint64_t i = 0; i < run.count; ++i) index_.place(run.grain + i, GrainIndex::absent);
    co_return status;
}

Task<Status> ThinMap::release(Run run) {
    const Status status = co_await store_entries(run, false);
    if (status != Status::ok) {
        doubts_.push_back({run, true});
        co_return status;
    }
    const uint64_t sector = sector_of(run.slot);
    co_await perform(extents_, Access::of(Operation::discard, {sector, sector + sectors_of(run).size()}));
    for (uint64_t i = 0; i < run.count; ++i) index_.place(run.grain + i, GrainIndex::absent);
    free_slots(run);
    co_return Status::ok;
}

Task<Status> ThinMap::unmap(Access access) {
    constexpr uint64_t batch_grains = 1024;
    Range whole = whole_grains_in(access);
    const uint64_t head_end = std::min(access.end, whole.begin * layout_.grain_sectors);
    const uint64_t tail_begin = std::max(head_end, whole.end * layout_.grain_sectors);
    Status status = co_await settle(grains_in(access));
    for (const Range edge : {Range{access.begin, head_end}, Range{tail_begin, access.end}})
        if (status == Status::ok && !edge.empty()) status = co_await write(zeros(access, edge));

    while (status == Status::ok && !whole.empty()) {
        Range batch{index_.find(whole, true), 0};
        if (batch.begin == whole.end) break;
        whole.begin = batch.end = std::min(whole.end, batch.begin + batch_grains);
        Hold hold(lock_);
        co_await hold.own(batch);
        status = co_await settle(batch);
        if (status != Status::ok) break;
        Fork fork(shard_.run_queue());
        while ((batch.begin = index_.find(batch, true)) < batch.end) {
            const Run run = run_at(batch);
            fork.add(release(run));
            batch.begin += run.count;
        }
        status = co_await fork.join();
    }
    co_return status;
}

Reserved ThinMap::reserve(uint64_t sector, uint64_t sectors, PageSpan data) {
    if (!loaded_) return Reserved::must_wait;
    const Access access = Access::of(Operation::reserve, {sector, sector + sectors}, data);
    const Range grains = grains_in(access);
    if (grains.size() == 1 && index_.at(grains.begin).promised) return Reserved::made;
    const uint64_t filled = filled_grains(access);
    if (filled == 0) return Reserved::unneeded;
    if (shortfall(grains, filled) > 0) return Reserved::must_wait;
    for (uint64_t grain = grains.begin; grain < grains.end; ++grain)
        if (has(filled, grains, grain)) index_.promise(grain);
    review_growth();
    return Reserved::made;
}

// Gives the grains that the write would fill a slot each, with zeros in it.
Task<Status> ThinMap::occupy(Access access) {
    const Range grains = grains_in(access);
    const uint64_t filled = filled_grains(access);
    const Nanos deadline = shard_.now() + patience;
    Hold hold(lock_);
    while (true) {
        co_await hold.own(grains);
        Status status = co_await settle(grains);
        if (status != Status::ok) co_return status;
        const uint64_t missing = shortfall(grains, filled);
        if (missing == 0) break;
        hold.release();
        status = co_await await_room(missing, deadline);
        if (status != Status::ok) co_return status;
    }
    Fork fork(shard_.run_queue());
    for (uint64_t grain = grains.begin; grain < grains.end; ++grain) {
        if (!has(filled, grains, grain) || index_.at(grain).slot != GrainIndex::absent) continue;
        const Run run = take_slots(grain, 1);
        index_.place(grain, run.slot);
        fork.add(allocate(zeros(access, sectors_of(run)), run));
    }
    review_growth();
    co_return co_await fork.join();
}

Task<Status> ThinMap::await_promise(Access access) {
    const Nanos deadline = shard_.now() + patience;
    Status status = Status::ok;
    while (status == Status::ok && reserve(access.begin, access.size(), access.data) == Reserved::must_wait)
        status = co_await await_room(shortfall(grains_in(access), filled_grains(access)), deadline);
    co_return status;
}

// The grains for which it lacks room.
uint64_t ThinMap::shortfall(Range grains, uint64_t filled) const {
    uint64_t absent = 0;
    uint64_t unpromised = 0;
    for (uint64_t grain = grains.begin; grain < grains.end; ++grain) {
        const GrainIndex::Entry entry = index_.at(grain);
        if (!has(filled, grains, grain) || entry.slot != GrainIndex::absent) continue;
        ++absent;
        if (!entry.promised) ++unpromised;
    }
    if (unpromised > 0 && committed() + unpromised > slot_limit()) return unpromised;
    // Slots in doubt can use up what was promised. Those above a ceiling may have been reported as vacated.
    const uint64_t usable = slots_.any({slot_limit(), slot_count()}) ? slot_count() : slot_limit();
    return taken_ + absent > usable ? absent : 0;
}

void ThinMap::forget_promises(Range range) {
    const uint64_t owed = index_.owed();
    if (range.begin == 0 && range.end >= sectors_)
        index_.forget_promises();
    else
        index_.forget_promises(whole_grains_in(range));
    if (index_.owed() == owed) return;
    room_.sched_signal_all();
    on_wish(false);
}

}  // namespace svc::vdisk
