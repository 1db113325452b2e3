// ThinMap: its slots, their entries on the back end, and its dealings with the pool.
#include "vdisk/events.h"
#include "vdisk/mdisk_layout.h"
#include "vdisk/thin_map.h"

namespace svc::vdisk {
namespace {

// An entry is its slot's grain plus one, or 0.
std::span<Le64> entries_in(PagedMap::Payload payload) {
    return {reinterpret_cast<Le64*>(payload.data()), payload.size() / sizeof(Le64)};
}
static_assert(ThinLayout::max_segment_slots * sizeof(Le64) <= MapPage::payload_bytes);

}  // namespace

void ThinMap::assign(const Placement& placement) {
    const uint64_t extents = units_in(placement.extents);
    if (extents > extent_count_) note_room();
    // Only another node can have emptied these slots, so this one has been deposed and knows nothing.
    if (slots_.any({std::min(extents, extent_count_) * layout_.extent_grains(), slot_count()})) {
        for (Range grains = grains_in({0, sectors_});
             (grains.begin = index_.find(grains, true)) < grains.end;)
            index_.place(grains.begin, GrainIndex::absent);
        slots_.clear();
        doubts_.clear();
        map_.forget();
        taken_ = lowest_free_ = 0;
        loaded_ = false;
    }
    thin_ = placement.thin;
    sectors_ = placement.sectors;
    extent_count_ = extents;
    slots_.resize(slot_count());
    lowest_free_ = std::min(lowest_free_, slot_count());
    map_.grow(std::max<uint64_t>(extents * layout_.extent_pages(), resident_pages));
    has_asked_ = false;
    room_.sched_signal_all();
}

uint64_t ThinMap::slot_limit() const {
    return thin_.ceiling_id != 0 ? thin_.ceiling * layout_.extent_grains() : slot_count();
}

ThinMap::Run ThinMap::take_slots(uint64_t grain, uint64_t most) {
    const uint64_t first = slots_.find({lowest_free_, slot_count()}, false);
    ASSERT(first < slot_count());
    lowest_free_ = slots_.find({first, std::min(first + most, round_up(first + 1, segment_grains()))}, true);
    slots_.assign({first, lowest_free_}, true);
    taken_ += lowest_free_ - first;
    if (lowest_free_ > slot_limit()) on_upkeep();
    return {grain, first, lowest_free_ - first};
}

void ThinMap::free_slots(const Run& run) {
    slots_.assign({run.slot, run.slot + run.count}, false);
    taken_ -= run.count;
    lowest_free_ = std::min(lowest_free_, run.slot);
    note_room();
    on_wish(false);
}

void ThinMap::note_room() {
    short_since_.reset();
    room_.sched_signal_all();
    if (std::exchange(was_full_, false)) shard_.events().clear(thin_full, {EventObject::Type::vdisk, vdisk_});
}

void ThinMap::set_pool_low(bool low) {
    if (std::exchange(pool_low_, low) != low) on_wish(true);
}

std::optional<Wish> ThinMap::wish() const {
    if (!loaded_) return std::nullopt;
    const uint64_t used = committed();
    Wish wish{.needed = divide_up(used + waiting_grains_, layout_.extent_grains()),
              .wanted = extent_count_,
              .ticket = ticket_,
              .is_overdue = short_since_ && shard_.now() - *short_since_ >= 2 * patience};
    if (thin_.ceiling_id != 0) {
        wish.wanted = thin_.ceiling;
        if (undrained_ceiling() == 0 && used <= slot_limit() && !slots_.any({slot_limit(), slot_count()}))
            wish.vacated = thin_.ceiling_id;
        if (wish.vacated != 0 || wish.needed > thin_.ceiling || !thin_.autoexpand) return wish;
        return std::nullopt;
    }
    if (thin_.autoexpand) {
        // Steps in proportion to its size keep the plan short, and the gap between the two bounds keeps it
        // still.
        const uint64_t step =
            std::max(used / 32, std::min(used / 8, 32 * mib_sectors / layout_.grain_sectors));
        const auto extents_with = [&](uint64_t steps) {
            const uint64_t spare =
                pool_low_ ? 0 : thin_.buffer_sectors + steps * step * layout_.grain_sectors;
            return std::max<uint64_t>(1, layout_.extents_for(std::min(sectors_, used_sectors() + spare)));
        };
        if (extent_count_ < extents_with(1) || extent_count_ > extents_with(3)) wish.wanted = extents_with(2);
    }
    if (waiting_grains_ > 0 || wish.wanted != extent_count_) return wish;
    return std::nullopt;
}

void ThinMap::review_growth() {
    if (has_asked_ || thin_.ceiling_id != 0) return;
    const std::optional<Wish> now = wish();
    has_asked_ = now && now->wanted > extent_count_;
    if (has_asked_) on_wish(true);
}

void ThinMap::deny(uint64_t ticket) {
    denied_ticket_ = std::max(denied_ticket_, ticket);
    room_.sched_signal_all();
}

Task<Status> ThinMap::await_room(uint64_t grains, Nanos deadline) {
    // Slots in doubt may be all that is in the way.
    if (!doubts_.empty()) co_return co_await settle(everything);
    // From the clock, so that a denial meant for an earlier owner's write is not taken for this one's.
    const uint64_t ticket = ticket_ = std::max<uint64_t>(ticket_ + 1, shard_.now());
    const uint64_t limit = slot_limit();
    const uint64_t used = committed();
    const uint64_t taken = taken_;  // A grain that has moved down frees a slot, and commits no fewer.
    const auto is_better = [&] { return slot_limit() > limit || committed() < used || taken_ < taken; };
    const auto is_denied = [&] {
        return denied_ticket_ >= ticket || (!thin_.autoexpand && thin_.ceiling_id == 0);
    };
    Timer timer(shard_);
    timer.start(std::max<Nanos>(0, deadline - shard_.now()), [this] { room_.sched_signal_all(); });
    waiting_grains_ += grains;
    if (!short_since_) short_since_ = shard_.now();
    on_wish(true);
    while (!is_better() && !is_denied() && shard_.now() < deadline) co_await next_signal(room_);
    waiting_grains_ -= grains;
    if (is_better()) co_return Status::ok;
    if (!is_denied()) co_return Status::space_pending;
    was_full_ = true;
    shard_.events().raise(thin_full, {EventObject::Type::vdisk, vdisk_},
                          thin_.autoexpand
                              ? "its pool is full; add an mdisk, or free some space"
                              : "its real capacity is used up; expand that, or turn autoexpand on");
    co_return Status::no_space;
}

Task<Status> ThinMap::store_entries(Run run, bool is_held) {
    const Status status = co_await map_.change(run.slot / segment_grains(), [&](PagedMap::Payload payload) {
        for (uint64_t i = 0; i < run.count; ++i)
            entries_in(payload)[(run.slot + i) % segment_grains()].set(is_held ? run.grain + i + 1 : 0);
    });
    if (status != Status::ok) on_upkeep();
    co_return status;
}

Task<Status> ThinMap::load() {
    Turn turn(mending_);
    co_await turn.take();
    // It may grow meanwhile.
    const auto pages = [this] { return extent_count_ * layout_.extent_pages(); };
    for (uint64_t page = 0; !loaded_ && page < pages();) {
        Fork fork(shard_.run_queue());
        for (const uint64_t end = std::min(pages(), page + resident_pages); page < end; ++page)
            fork.add(load_page(page));
        const Status status = co_await fork.join();
        if (status != Status::ok) co_return status;
    }
    if (!std::exchange(loaded_, true)) {
        on_wish(true);
        on_upkeep();
    }
    co_return Status::ok;
}

Task<Status> ThinMap::load_page(uint64_t page) {
    co_return co_await map_.read(page, [&](PagedMap::Payload payload) {
        for (uint64_t i = 0; i < segment_grains(); ++i)
            if (const uint64_t entry = entries_in(payload)[i].get(); entry != 0)
                adopt(entry - 1, page * segment_grains() + i);
    });
}

void ThinMap::adopt(uint64_t grain, uint64_t slot) {
    if (slots_.has(slot)) return;  // An earlier load got this far.
    slots_.assign({slot, slot + 1}, true);
    ++taken_;
    // A crash while it was moving down has left the same data in two slots.
    const uint64_t other = index_.at(grain).slot;
    if (other != GrainIndex::absent) doubts_.push_back({{grain, std::max(slot, other), 1}, false});
    index_.place(grain, std::min(slot, other));
}

Task<Status> ThinMap::settle(Range grains) {
    const auto overlaps = [grains](const Doubt& doubt) {
        return doubt.grain < grains.end && grains.begin < doubt.grain + doubt.count;
    };
    if (std::ranges::none_of(doubts_, overlaps)) co_return Status::ok;
    Turn turn(mending_);
    co_await turn.take();
    for (size_t i = 0; i < doubts_.size();) {
        const Doubt doubt = doubts_[i];
        if (!overlaps(doubt)) {
            ++i;
            continue;
        }
        const Status status = co_await store_entries(doubt, doubt.is_held);
        if (status != Status::ok) co_return status;
        doubts_.erase(doubts_.begin() + static_cast<ptrdiff_t>(i));
        if (!doubt.is_held) free_slots(doubt);
    }
    co_return Status::ok;
}

bool ThinMap::needs_upkeep() const {
    return !loaded_ || !doubts_.empty() || slots_.any({slot_limit(), slot_count()});
}

Task<Status> ThinMap::keep_up(PageSpan buffer) {
    if (!loaded_) co_return co_await load();
    if (!doubts_.empty()) co_return co_await settle(everything);
    const auto grain_bytes = static_cast<uint32_t>(layout_.grain_sectors * sector_bytes);
    Fork fork(shard_.run_queue());
    for (Range above{slot_limit(), slot_count()}; buffer.size >= grain_bytes; ++above.begin) {
        above.begin = slots_.find(above, true);
        if (above.empty()) break;
        fork.add(move_down(above.begin, buffer.subspan(0, grain_bytes)));
        buffer.remove_prefix(grain_bytes);
    }
    const Status status = co_await fork.join();
    if (!needs_upkeep()) on_wish(true);
    co_return status;
}

Task<Status> ThinMap::move_down(uint64_t slot, PageSpan buffer) {
    uint64_t entry = 0;
    Status status = co_await map_.read(slot / segment_grains(), [&](PagedMap::Payload payload) {
        entry = entries_in(payload)[slot % segment_grains()].get();
    });
    if (status != Status::ok || entry == 0) co_return status;
    const Run from{entry - 1, slot, 1};
    const Range grains{from.grain, from.grain + 1};
    Hold hold(lock_);
    co_await hold.own(grains);
    status = co_await settle(grains);
    if (status != Status::ok || index_.at(from.grain).slot != slot) co_return status;
    // The ceiling may have been lifted, and promises come first.
    if (slot < slot_limit() || slots_.all({std::min(lowest_free_, slot_limit()), slot_limit()}) ||
        taken_ + index_.owed() >= slot_count())
        co_return Status::ok;

    const Run to = take_slots(from.grain, 1);
    ++in_transit_;
    const Access access = Access::of(Operation::read, sectors_of(from), buffer);
    status = co_await perform(extents_, in_place(access, from));
    if (status == Status::ok) status = co_await perform(extents_, in_place(access.as(Operation::write), to));
    if (status == Status::ok) status = co_await store_entries(to, true);
    Run spare = to;
    if (status == Status::ok) {
        index_.place(from.grain, to.slot);
        spare = from;
        status = co_await store_entries(from, false);
    }
    --in_transit_;
    if (status == Status::ok)
        free_slots(spare);
    else
        doubts_.push_back({spare, false});
    co_return status;
}

}  // namespace svc::vdisk
