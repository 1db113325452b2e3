// Mirror: the work that is done in the background, and what it reports.
#include <fmt/core.h>

#include "vdisk/events.h"
#include "vdisk/mirror.h"

namespace svc::vdisk {
namespace {

constexpr Nanos progress_period = 2 * second;
constexpr Nanos tidy_period = 5 * second;

}  // namespace

uint32_t Mirror::sweep_rate() const {
    std::optional<uint32_t> rate;
    for (const Copy& copy : copies_) {
        if (!copy.is_syncing) continue;
        const uint32_t migration_rate = plan_.migration_paused ? 0 : plan_.migration_rate;
        rate = std::max(rate.value_or(0), plan_of(copy).migrant ? migration_rate : plan_.sync_rate);
    }
    return rate.value_or(plan_.sync_rate);
}

uint64_t Mirror::next_to_sweep() const {
    if (cursor_ >= plan_.sectors) return plan_.sectors;
    uint64_t next = plan_.sectors;
    for (const Copy& copy : copies_)
        if (copy.is_syncing && is_stale(copy))
            next = std::min(next, std::max(cursor_, mark::filled_sectors(mark_of(copy))));
    return next == cursor_ ? next : log_->next_difference({cursor_, next});
}

void Mirror::advance(uint64_t end) {
    if (!lacks_a_copy()) log_->note_agreement({cursor_, end});
    if (std::exchange(cursor_, end) < end && end == plan_.sectors) on_work();  // The log can be tidied.
}

Task<Nanos> Mirror::sweep() {
    if (!log_) co_return until_stirred;
    const Status loaded = co_await prepare();
    if (loaded != Status::ok) co_return retry_pause;
    for (Copy& copy : copies_) {
        if (!is_stale(copy) || copy.is_syncing || !copy.is_prompt() || grounds_.shard.now() < attach_after_)
            continue;
        copy.is_syncing = true;
        restart_sweep();
    }
    const Nanos rest = lacks_a_copy() ? retry_pause : until_stirred;
    if (std::ranges::count_if(copies_, [this](const Copy& copy) { return is_attached(copy); }) < 2)
        co_return rest;

    advance(next_to_sweep());
    const Pace pace(grounds_.shard, sweep_rate());
    if (cursor_ == plan_.sectors || pace.is_paused() ||
        grounds_.shard.now() >= recorded_at_ + progress_period) {
        const bool stored = co_await record_progress();
        if (!stored) co_return retry_pause;
        if (cursor_ == plan_.sectors || pace.is_paused()) co_return rest;
    }

    Buffer buffer(grounds_, grounds_.background);
    if (!buffer.try_borrow()) co_return buffer_pause;
    const uint64_t begin = cursor_;
    const uint64_t number = sweep_number_;
    const Stretch swept = co_await sweep_from(begin, pace, buffer);
    if (swept.status != Status::ok) co_return retry_pause;
    if (number == sweep_number_) advance(swept.end);
    co_return pace.pause_after(swept.is_set ? swept.end - begin : 0);
}

// The stretch is set if it cost I/O in proportion to its length.
Task<Stretch> Mirror::sweep_from(uint64_t begin, const Pace& pace, Buffer& buffer) {
    const auto source = std::ranges::find_if(
        copies_, [this](const Copy& copy) { return is_current(copy) && copy.device->online(); });
    if (source == copies_.end()) co_return Stretch{Status::offline};
    // A hole is locked while it is unmapped, which on a thick copy means reading its map.
    const uint64_t longest = unmaps_cheaply() ? 64 * 1024 * mib_sectors : 8 * pace.step_sectors();
    const uint64_t limit = std::min(plan_.sectors, begin + longest);
    const Stretch hole = co_await vdisk::probe(*source->device, {begin, limit});
    const bool is_hole = hole.status == Status::ok && !hole.is_set;
    Range range{begin,
                is_hole ? hole.end : std::min(plan_.sectors, round_up(begin + 1, pace.step_sectors()))};
    // Where every copy was once filled, only the regions that differ are copied.
    const auto is_unfilled = [&](const Copy& copy) {
        return copy.is_syncing && is_stale(copy) && mark::filled_sectors(mark_of(copy)) < range.end;
    };
    if (const uint64_t alike = log_->next_agreement(range);
        !is_hole && alike > begin && std::ranges::none_of(copies_, is_unfilled))
        range.end = alike;
    Hold hold(lock_);
    co_await hold.own(range);

    if (is_hole) {
        // A write may have come before the lock.
        Stretch still = co_await vdisk::probe(*source->device, range);
        if (still.status != Status::ok) co_return still;
        if (still.is_set || !is_current(*source)) co_return Stretch{Status::ok, false, begin};
        still.status = co_await spread(Access::of(Operation::unmap, {begin, still.end}), &*source);
        still.is_set = !unmaps_cheaply();
        co_return still;
    }
    const Access access = Access::of(Operation::read, range, buffer.span(range.size()));
    const Copy* read_from = nullptr;
    Status status = co_await read_any(access, read_from);
    if (status == Status::medium_error && !std::exchange(is_blocked_, true))
        grounds_.raise(copying_blocked, plan_.serial,
                       fmt::format("no copy can be read in the {} sectors from {}; write over them",
                                   range.size(), begin));
    if (status == Status::ok) status = co_await spread(access.as_copy(), read_from);
    if (status == Status::ok && std::exchange(is_blocked_, false))
        grounds_.clear(copying_blocked, plan_.serial);
    co_return Stretch{status, true, range.end};
}

Task<bool> Mirror::record_progress() {
    recorded_at_ = grounds_.shard.now();
    const bool stored = co_await ledger_.decide([this](Marks& marks) {
        for (Copy& copy : copies_) {
            if (!copy.is_syncing || !is_stale(copy)) continue;
            const bool is_swept = cursor_ == plan_.sectors;
            if (is_swept && copy.thin != nullptr && copy.probation == 0) {
                copy.probation = ++probations_;
                on_work();
            }
            const bool is_whole = is_swept && (copy.thin == nullptr || copy.has_passed);
            const uint64_t filled = std::max(cursor_, mark::filled_sectors(mark_of(copy)));
            marks.values[copy.id] = is_whole ? mark::current : mark::stale(filled);
        }
        return true;
    });
    for (Copy& copy : copies_) {
        if (!copy.is_syncing || !is_current(copy)) continue;
        copy.end_syncing();
        grounds_.clear(copy_stale, plan_.serial);
    }
    co_return stored;
}

Task<Nanos> Mirror::tidy_log() {
    if (!log_ || !log_->is_loaded() || log_->is_tidy()) co_return until_stirred;
    Hold hold(lock_);
    co_await hold.own(everything);
    log_->select_for_tidying();
    hold.release();
    co_await log_->tidy();
    co_return tidy_period;
}

Task<Nanos> Mirror::keep_thin_copies() {
    Nanos pause = until_stirred;
    for (const Copy& copy : copies_) {
        if (copy.thin == nullptr || mark_of(copy) == mark::dropped || !copy.thin->needs_upkeep()) continue;
        const Pace pace(grounds_.shard, default_rate);
        Buffer buffer(grounds_, grounds_.background);
        // Without one it can still read its map, and settle it.
        const PageSpan room =
            copy.thin->is_loaded() && buffer.try_borrow() ? buffer.span(max_io_sectors) : PageSpan();
        const Status status = co_await copy.thin->keep_up(room);
        const Nanos own = status == Status::ok ? pace.pause_after(max_io_sectors) : retry_pause;
        pause = pause == until_stirred ? own : std::min(pause, own);
    }
    co_return pause;
}

bool Mirror::can_go(const Copy& copy, const Marks& marks) const {
    const CopyPlan& plan = plan_of(copy);
    const auto successor = std::ranges::find(copies_, plan.successor, &Copy::id);
    if (successor == copies_.end() || mark_of(*successor, marks) != mark::current ||
        !successor->device->online())
        return false;
    if (std::ranges::any_of(copies_, [&](const Copy& any) { return mark_of(any, marks) == mark::dropped; }))
        return false;
    return plan.heir == 0 ||
           (mark_of(copy, marks) == mark::current && log_->is_loaded() && !is_in_doubt({0, plan_.sectors}));
}

// Of two that would each give way to the other, the newer goes: that is how a change is cancelled.
uint64_t Mirror::droppable() const {
    uint64_t newest = 0;
    for (const Copy& copy : copies_)
        if (can_go(copy, ledger_.marks())) newest = std::max(newest, copy.id);
    return newest;
}

Task<bool> Mirror::drop(uint64_t id) {
    const auto copy = std::ranges::find(copies_, id, &Copy::id);
    Hold hold(lock_);
    co_await hold.own(everything);
    const bool stored = co_await ledger_.decide([&](Marks& marks) {
        if (droppable() != id) return false;
        marks.values[id] = mark::dropped;
        return true;
    });
    if (stored) copy->end_syncing();
    co_return stored;
}

Task<Status> Mirror::trim() {
    Fork fork(grounds_.shard.run_queue());
    for (const Copy& copy : copies_)
        fork.add(perform(*copy.device,
                         Access::of(Operation::unmap, {plan_.sectors, plan_of(copy).placement.sectors})));
    co_return co_await fork.join();
}

std::vector<uint64_t> Mirror::undrained_ceilings() const {
    std::vector<uint64_t> ceilings;
    for (const Copy& copy : copies_)
        if (copy.thin != nullptr && copy.thin->undrained_ceiling() != 0)
            ceilings.push_back(copy.thin->undrained_ceiling());
    return ceilings;
}

void Mirror::note_drained(const std::vector<uint64_t>& ceilings) {
    for (const Copy& copy : copies_)
        for (const uint64_t ceiling : ceilings)
            if (copy.thin != nullptr && copy.thin->undrained_ceiling() == ceiling)
                copy.thin->note_drained(ceiling);
}

uint64_t Mirror::undrained_probation() const {
    uint64_t latest = 0;
    for (const Copy& copy : copies_)
        if (!copy.has_passed) latest = std::max(latest, copy.probation);
    return latest;
}

void Mirror::pass_probations(uint64_t latest) {
    for (Copy& copy : copies_)
        if (copy.probation != 0 && copy.probation <= latest) copy.has_passed = true;
    on_work();
}

void Mirror::deny(const Denial& denial) {
    for (const Copy& copy : copies_)
        if (copy.id == denial.copy && copy.thin != nullptr) copy.thin->deny(denial.ticket);
}

std::vector<Wish> Mirror::wishes() const {
    std::vector<Wish> all;
    for (const Copy& copy : copies_) {
        std::optional<Wish> wish = copy.thin == nullptr ? std::nullopt : copy.thin->wish();
        if (!wish) continue;
        wish->copy = copy.id;
        all.push_back(*wish);
    }
    return all;
}

bool Mirror::contradicts_plan() const {
    return std::ranges::any_of(copies_, [this](const Copy& copy) {
        return mark_of(copy) == mark::dropped || is_current(copy) != plan_of(copy).in_sync;
    });
}

std::vector<CopyFacts> Mirror::facts() const {
    std::vector<CopyFacts> all;
    for (const Copy& copy : copies_) {
        CopyFacts& facts = all.emplace_back(CopyFacts{copy.id, copy.device->online(), !is_stale(copy), 100});
        if (copy.thin != nullptr) facts.used_sectors = copy.thin->used_sectors();
        if (!is_stale(copy)) continue;
        const uint64_t swept = copy.is_syncing ? cursor_ : 0;
        const uint64_t filled = std::clamp(mark::filled_sectors(mark_of(copy)), swept, plan_.sectors);
        const uint64_t left =
            plan_.sectors - filled + (swept < filled ? log_->differing_sectors({swept, filled}) : 0);
        facts.progress =
            static_cast<uint32_t>(std::min<uint64_t>(99, (plan_.sectors - left) * 100 / plan_.sectors));
    }
    return all;
}

}  // namespace svc::vdisk
