#include "vdisk/intent_log.h"

#include "vdisk/bitmap_layout.h"

namespace svc::vdisk {
namespace {

constexpr uint64_t page_words = log_page_regions / 64;

// Calls `visit` with each word of the page that `bits` has, and its like there.
template <class Visit>
void pair_words(PagedMap::Payload payload, uint64_t page, Bits& bits, Visit visit) {
    auto* stored = reinterpret_cast<Le64*>(payload.data());
    for (uint64_t i = 0; i < page_words && page * page_words + i < bits.words().size(); ++i)
        visit(stored[i], bits.words()[page * page_words + i]);
}

}  // namespace

IntentLog::Log::Log(Grounds& grounds, uint64_t vdisk, const Shape::Place& place, uint64_t pages)
    : area(grounds, vdisk, place.placement, pages), is_first(place.is_first) {}

IntentLog::IntentLog(Grounds& grounds, Ledger& ledger, uint64_t vdisk, std::function<bool()> can_serve)
    : grounds_(grounds),
      ledger_(ledger),
      vdisk_(vdisk),
      can_serve_(std::move(can_serve)),
      loading_(grounds.shard.run_queue(), 1) {}

bool IntentLog::is_valid(const Log& log, const Marks& marks) {
    return marks.of(log.area.stamp(), log.is_first ? mark::valid : mark::invalid) == mark::valid;
}

Range IntentLog::all_pages() const { return {0, divide_up(region_count(), log_page_regions)}; }

void IntentLog::reshape(const Shape& shape, const Locator& locate) {
    std::list<Log> old = std::exchange(logs_, {});
    for (const Shape::Place& place : shape.places) {
        const auto known =
            std::ranges::find(old, place.placement.stamp, [](const Log& log) { return log.area.stamp(); });
        if (known != old.end()) {
            logs_.splice(logs_.end(), old, known);
        } else {
            Log& log = logs_.emplace_back(grounds_, vdisk_, place,
                                          change_log_pages(shape.sectors, shape.region_sectors));
            log.is_kept = is_valid(log, ledger_.marks());
            logged_.clear();
        }
        logs_.back().area.assign(place.placement, locate);
        logs_.back().area.set_stand_in(shape.stand_in);
    }
    // A copy that is shrinking may differ beyond the new end until it is trimmed, which every copy is.
    if (shape.sectors != sectors_ || shape.region_sectors != region_sectors_) resize(shape);
}

void IntentLog::resize(const Shape& shape) {
    const Bits old = std::exchange(differs_, {});
    const uint64_t old_size = std::exchange(region_sectors_, shape.region_sectors);
    const uint64_t kept = std::min(std::exchange(sectors_, shape.sectors), shape.sectors);
    logged_ = {};
    for (Bits* bits : {&differs_, &logged_}) bits->resize(region_count());
    for (uint64_t sector = 0; sector < kept; sector += old_size)
        if (old.has(sector / old_size)) note_difference({sector, std::min(kept, sector + old_size)});
    wanted_ = touched_ = differs_;
    unstored_.clear();
}

Task<Status> IntentLog::read(Log& log, Bits& bits) {
    Status status = Status::ok;
    for (uint64_t page = 0; status == Status::ok && page < all_pages().end; ++page) {
        status = co_await log.area.pages().read(page, [&](PagedMap::Payload payload) {
            pair_words(payload, page, bits, [](const Le64& stored, uint64_t& word) { word &= stored.get(); });
        });
    }
    co_return status;
}

Task<Status> IntentLog::load() {
    Turn turn(loading_);
    co_await turn.take();
    if (loaded_) co_return Status::ok;
    // A write began only where every valid log has the bit.
    Bits found;
    found.resize(region_count());
    found.assign({0, region_count()}, true);
    for (Log& log : logs_) {
        log.is_kept = is_valid(log, ledger_.marks());
        if (!log.is_kept) continue;
        const Status status = co_await read(log, found);
        log.is_kept = status == Status::ok;
    }
    if (!can_serve_()) co_return Status::offline;
    const Status status = co_await invalidate_lapsed();
    if (status != Status::ok) co_return status;
    differs_ = wanted_ = logged_ = touched_ = found;
    loaded_ = true;
    co_return Status::ok;
}

uint64_t IntentLog::next_difference(Range range) const {
    return std::clamp(differs_.find(regions_in(range), true) * region_sectors_, range.begin, range.end);
}

uint64_t IntentLog::next_agreement(Range range) const {
    return std::clamp(differs_.find(regions_in(range), false) * region_sectors_, range.begin, range.end);
}

uint64_t IntentLog::differing_sectors(Range range) const {
    uint64_t count = 0;
    for (Range regions = regions_in(range); (regions.begin = differs_.find(regions, true)) < regions.end;
         ++regions.begin)
        ++count;
    return std::min(range.size(), count * region_sectors_);
}

void IntentLog::note_agreement(Range range) {
    differs_.assign(
        {range.begin / region_sectors_, range.end >= sectors_ ? region_count() : range.end / region_sectors_},
        false);
}

bool IntentLog::touch(Range range) {
    touched_.assign(regions_in(range), true);
    return logged_.all(regions_in(range));
}

Task<Status> IntentLog::record(Range range) {
    const Range regions = regions_in(range);
    wanted_.assign(regions, true);
    const Status status =
        co_await write_all({regions.begin / log_page_regions, divide_up(regions.end, log_page_regions)});
    if (status == Status::ok) logged_.assign(regions, true);
    co_return status;
}

Task<Status> IntentLog::write(Log& log, Range pages) {
    for (uint64_t page = pages.begin; page < pages.end; ++page) {
        const Status status = co_await log.area.pages().change(page, [&](PagedMap::Payload payload) {
            std::ranges::fill(payload, std::byte{});
            pair_words(payload, page, wanted_, [](Le64& stored, uint64_t word) { stored.set(word); });
        });
        if (status == Status::ok) continue;
        if (!can_serve_()) co_return Status::offline;
        log.is_kept = false;
        break;
    }
    co_return Status::ok;
}

Task<Status> IntentLog::write_all(Range pages) {
    Fork fork(grounds_.shard.run_queue());
    for (Log& log : logs_)
        if (log.is_kept) fork.add(write(log, pages));
    const Status status = co_await fork.join();
    if (status != Status::ok) co_return status;
    co_return co_await invalidate_lapsed();
}

Task<Status> IntentLog::invalidate_lapsed() {
    if (std::ranges::all_of(logs_, &Log::is_kept)) co_return Status::ok;
    const bool stored = co_await ledger_.decide([this](Marks& marks) {
        for (const Log& log : logs_)
            if (!log.is_kept && is_valid(log, marks)) marks.values[log.area.stamp()] = mark::invalid;
        return true;
    });
    co_return stored ? Status::ok : Status::offline;
}

bool IntentLog::is_stored() const { return unstored_.empty() && std::ranges::all_of(logs_, &Log::is_kept); }

void IntentLog::want(size_t index, uint64_t word) {
    if (std::exchange(wanted_.words()[index], word) != word) unstored_.insert(index / page_words);
    logged_.words()[index] &= word;
}

void IntentLog::select_for_tidying() {
    for (size_t i = 0; i < wanted_.words().size(); ++i) want(i, differs_.words()[i] | touched_.words()[i]);
    touched_.clear();
}

void IntentLog::end_round(Range range) {
    const Bits before = differs_;
    note_agreement(range);
    for (size_t i = 0; i < wanted_.words().size(); ++i) {
        differs_.words()[i] |= before.words()[i] & touched_.words()[i];
        want(i, wanted_.words()[i] & differs_.words()[i]);
    }
}

Task<> IntentLog::tidy() {
    Status status = Status::ok;
    // A bit that stays set only costs a comparison.
    while (status == Status::ok && !unstored_.empty()) {
        const uint64_t page = unstored_.extract(unstored_.begin()).value();
        status = co_await write_all({page, page + 1});
    }
    if (status == Status::ok) status = co_await invalidate_lapsed();
    if (status != Status::ok) co_return;
    for (Log& log : logs_) {
        // One that is still marked valid may have a writer waiting to see it marked otherwise.
        if (log.is_kept || !log.area.online() || is_valid(log, ledger_.marks())) continue;
        log.is_kept = true;
        status = co_await write(log, all_pages());
        bool stored = false;
        if (status == Status::ok) {
            stored = co_await ledger_.decide([&log](Marks& marks) {
                marks.values[log.area.stamp()] = mark::valid;
                return log.is_kept;
            });
        }
        if (!stored) log.is_kept = false;
    }
}

}  // namespace svc::vdisk
