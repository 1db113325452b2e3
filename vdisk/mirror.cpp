// Mirror: its copies, and requests.
#include "vdisk/mirror.h"

#include <fmt/core.h>

#include "vdisk/events.h"

namespace svc::vdisk {
namespace {

// A stale copy's error says nothing of the vdisk. If a current copy had none, the marks could not be stored.
Status why_not_demoted(const auto& copies, const auto& results, const auto& is_current) {
    Status why = Status::offline;
    for (const auto& copy : copies) {
        if (!is_current(copy)) continue;
        why = results.at(copy.index);
        if (why == Status::ok) return Status::offline;
    }
    return why;
}

}  // namespace

Mirror::Mirror(Grounds& grounds, Ledger& ledger, const Plan& plan, Locator locate)
    : grounds_(grounds),
      ledger_(ledger),
      plan_(plan),
      locate_(std::move(locate)),
      lock_(grounds.shard.run_queue()) {}

Mirror::Copy Mirror::make_copy(const CopyPlan& plan) {
    Copy copy{.id = plan.id};
    if (plan.image_mdisk != 0) {
        copy.device = &grounds_.mdisk(plan.image_mdisk);
        return copy;
    }
    copy.group = grounds_.group_of(plan.placement);
    copy.disk = std::make_unique<ManagedDisk>(*copy.group, plan_.serial, plan.placement, locate_);
    copy.disk->set_stand_in(this);
    copy.device = &copy.disk->device();
    copy.thin = copy.disk->thin();
    if (copy.thin != nullptr) {
        copy.thin->on_wish = on_wish;
        copy.thin->on_upkeep = on_work;
    }
    return copy;
}

void Mirror::reshape() {
    std::vector<Copy> old = std::exchange(copies_, {});
    if (plan_.retired) return log_.reset();
    ASSERT(plan_.copies.size() <= max_copies);
    for (const CopyPlan& plan : plan_.copies) {
        const auto known = std::ranges::find(old, plan.id, &Copy::id);
        Copy& copy = copies_.emplace_back(known == old.end() ? make_copy(plan) : std::move(*known));
        copy.index = copies_.size() - 1;
        copy.extents = units_in(plan.placement.extents);
        if (copy.disk) copy.disk->grow(plan.placement);
    }
    review_pools();
    if (copies_.size() == 1) {
        if (log_ && ledger_.is_open()) grounds_.clear(copy_stale, plan_.serial);
        cursor_ = 0;
        return log_.reset();
    }
    if (!log_) log_.emplace(grounds_, ledger_, plan_.serial, [this] { return online(); });
    IntentLog::Shape shape{plan_.sectors, plan_.region_sectors, {}, this};
    for (const CopyPlan& copy : plan_.copies) shape.places.push_back({copy.log, copy.log_is_first});
    log_->reshape(shape, locate_);
    cursor_ = std::min(cursor_, plan_.sectors);
}

void Mirror::extend_thin_copies(const Plan& latest) {
    for (Copy& copy : copies_) {
        const CopyPlan* plan = latest.find_copy(copy.id);
        if (copy.thin == nullptr || plan == nullptr || latest.retired) continue;
        const uint64_t extents = units_in(plan->placement.extents);
        if (extents < copy.extents) continue;
        copy.extents = extents;
        Placement grown = plan->placement;
        grown.sectors = std::max(grown.sectors, copy.thin->sectors());
        copy.disk->grow(grown);
    }
}

void Mirror::review_pools() {
    for (const Copy& copy : copies_)
        if (copy.thin != nullptr) copy.thin->set_pool_low(grounds_.low_pools.contains(plan_of(copy).pool));
}

uint64_t Mirror::mark_of(const Copy& copy, const Marks& marks) const {
    if (copies_.size() == 1) return mark::current;
    return marks.of(copy.id, plan_of(copy).in_sync ? mark::current : mark::stale(0));
}

bool Mirror::online() const {
    return std::ranges::any_of(
        copies_, [this](const Copy& copy) { return is_current(copy) && copy.device->online(); });
}

// Only a stalled mdisk asks, so such a copy is another than the one that waits.
bool Mirror::is_ready() const {
    return log_ && std::ranges::any_of(
                       copies_, [this](const Copy& copy) { return is_current(copy) && copy.is_prompt(); });
}

bool Mirror::is_sparse() const {
    return std::ranges::any_of(copies_, [](const Copy& copy) { return copy.thin != nullptr; });
}

bool Mirror::unmaps_cheaply() const {
    return std::ranges::all_of(copies_, [](const Copy& copy) { return copy.disk != nullptr; });
}

bool Mirror::lacks_a_copy() const {
    return std::ranges::any_of(copies_,
                               [this](const Copy& copy) { return is_stale(copy) && !copy.is_syncing; });
}

bool Mirror::is_in_doubt(Range range) const {
    return range.end > cursor_ && log_->differs(range) &&
           std::ranges::count_if(copies_, [this](const Copy& copy) { return is_current(copy); }) > 1;
}

void Mirror::restart_sweep() {
    cursor_ = 0;
    ++sweep_number_;
    on_work();
}

void Mirror::detach(Copy& copy) {
    copy.end_syncing();
    attach_after_ = grounds_.shard.now() + retry_pause;
    restart_sweep();
}

Task<Status> Mirror::prepare() {
    if (!ledger_.is_open() || copies_.empty()) co_return Status::offline;
    if (!log_ || log_->is_loaded()) co_return Status::ok;
    co_return co_await log_->load();
}

Task<Status> Mirror::read(Access access) {
    Status status = co_await prepare();
    if (status != Status::ok) co_return status;
    if (!log_) co_return co_await perform(*sole_device(), access);
    const Copy* source = nullptr;
    if (!is_in_doubt(access)) co_return co_await read_any(access, source);
    Hold hold(lock_);
    co_await hold.own(access);
    status = co_await read_any(access, source);
    if (status != Status::ok) co_return status;
    co_return co_await spread(access.as_copy(), source);
}

Task<Status> Mirror::read_any(Access access, const Copy*& source) {
    Status worst = Status::offline;
    for (const Copy& copy : copies_) {
        if (!is_current(copy) || !copy.device->online()) continue;
        const Status status = co_await perform(*copy.device, access);
        if (status == Status::ok) {
            source = &copy;
            // The sweep writes over the bad sector.
            if (worst == Status::medium_error && !is_in_doubt(access)) {
                log_->note_difference(access);
                restart_sweep();
            }
            co_return Status::ok;
        }
        if (worst == Status::offline) worst = status;
    }
    co_return worst;
}

Task<Status> Mirror::write(Access access) {
    Status status = co_await prepare();
    if (status != Status::ok) co_return status;
    if (access.operation == Operation::write_atomic && !unmaps_cheaply()) co_return Status::failed;
    if (!log_) co_return co_await perform(*sole_device(), access);
    Hold hold(lock_);
    co_await hold.share(access);
    if (!online()) co_return Status::offline;
    if (!log_->touch(access)) {
        on_work();
        status = co_await log_->record(access);
        if (status != Status::ok) co_return status;
    }
    co_return co_await spread(access, nullptr);
}

Task<Status> Mirror::write_copy(Copy& copy, Access access, Results& results) {
    const Status status = co_await perform(*copy.device, access);
    results.at(copy.index) = status;
    if (status != Status::ok) {
        log_->note_difference(access);
        detach(copy);
    }
    co_return status;
}

// To all the copies that get writes, but for the one that it was read from.
Task<Status> Mirror::spread(Access access, const Copy* source) {
    Results results;
    results.fill(Status::offline);
    if (source == nullptr && lacks_a_copy()) log_->note_difference(access);
    Fork fork(grounds_.shard.run_queue());
    for (Copy& copy : copies_) {
        if (&copy == source)
            results.at(copy.index) = Status::ok;
        else if (is_attached(copy))
            fork.add(write_copy(copy, access, results));
    }
    co_await fork.join();
    const auto has_it = [&results](const Copy& copy) { return results.at(copy.index) == Status::ok; };
    const auto is_in_order = [&](const Copy& copy) {
        return has_it(copy) || (!is_current(copy) && ledger_.is_quiet());
    };
    if (std::ranges::all_of(copies_, is_in_order)) co_return Status::ok;
    const bool stored = co_await demote(results);
    if (stored) co_return Status::ok;
    co_return why_not_demoted(copies_, results, [this](const Copy& copy) { return is_current(copy); });
}

// False if no current copy has the write.
Task<bool> Mirror::demote(const Results& results) {
    const Copy* demoted = nullptr;
    const bool stored = co_await ledger_.decide([&](Marks& marks) {
        bool has_one = false;
        for (const Copy& copy : copies_) {
            if (mark_of(copy, marks) != mark::current) continue;
            if (results.at(copy.index) == Status::ok) {
                has_one = true;
            } else {
                marks.values[copy.id] = mark::stale(plan_.sectors);
                demoted = &copy;
            }
        }
        return has_one;
    });
    if (stored && demoted != nullptr) {
        restart_sweep();
        grounds_.raise(copy_stale, plan_.serial,
                       fmt::format("copy {}: {}; it is synchronized again once it can be written",
                                   plan_of(*demoted).number, describe(results.at(demoted->index))));
    }
    co_return stored;
}

Task<Stretch> Mirror::probe(Range range) {
    Stretch stretch{co_await prepare()};
    if (stretch.status != Status::ok) co_return stretch;
    stretch.status = Status::offline;
    for (const Copy& copy : copies_) {
        if (!is_current(copy)) continue;
        stretch = co_await vdisk::probe(*copy.device, range);
        if (stretch.status == Status::ok) break;
    }
    // Another copy may have data there.
    if (stretch.status == Status::ok && log_ && !stretch.is_set && is_in_doubt({range.begin, stretch.end})) {
        const uint64_t doubt = log_->next_difference({range.begin, stretch.end});
        stretch.is_set = doubt == range.begin;
        stretch.end =
            stretch.is_set ? std::min(stretch.end, round_up(doubt + 1, log_->region_sectors())) : doubt;
    }
    co_return stretch;
}

// A copy that is being synchronized gets what room it has, and holds up no write.
Reserved Mirror::reserve(const Access& access) {
    Reserved all = Reserved::unneeded;
    for (const Copy& copy : copies_) {
        if (copy.thin == nullptr || !is_attached(copy)) continue;
        const Reserved one = log_ && !copy.device->online()
                                 ? Reserved::must_wait
                                 : copy.thin->reserve(access.begin, access.size(), access.data);
        all = std::max(all, must_promise(copy) ? one : std::min(one, Reserved::made));
    }
    return all;
}

// One current copy with room is enough. Another that has none goes stale at once, as the write would be
// stranded if that were the last one left.
Task<Status> Mirror::await_reserve(Access access) {
    Results results;
    results.fill(Status::offline);
    Status best = Status::offline;
    for (const Copy& copy : copies_) {
        if (!ledger_.is_open() || !is_attached(copy) || !copy.device->online()) continue;
        Status& status = results.at(copy.index) = Status::ok;
        if (must_promise(copy))
            status = co_await perform(*copy.thin, access);
        else if (copy.thin != nullptr &&
                 copy.thin->reserve(access.begin, access.size(), access.data) == Reserved::must_wait)
            status = Status::no_space;
        if (best != Status::ok && is_current(copy)) best = status;
    }
    const auto is_short = [&](const Copy& copy) {
        return must_promise(copy) && results.at(copy.index) != Status::ok;
    };
    if (best != Status::ok || std::ranges::none_of(copies_, is_short)) co_return best;
    for (Copy& copy : copies_)
        if (is_short(copy)) detach(copy);
    const bool stored = co_await demote(results);
    if (stored) co_return Status::ok;
    co_return why_not_demoted(copies_, results, [this](const Copy& copy) { return is_current(copy); });
}

void Mirror::forget_promises(Range range) {
    for (const Copy& copy : copies_)
        if (copy.thin != nullptr) copy.thin->forget_promises(range);
}

}  // namespace svc::vdisk
