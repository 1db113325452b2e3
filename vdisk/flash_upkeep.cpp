// FlashCopy: starting, the background work of the link onto the vdisk, and what it reports.
#include <fmt/core.h>

#include "vdisk/events.h"
#include "vdisk/flash_copy.h"

namespace svc::vdisk {

using Phase = FlashPlan::Phase;

std::vector<FlashLink*> FlashCopy::undecided() const {
    std::vector<FlashLink*> links;
    for (FlashLink* link : mappings_)
        if (link->anchor == this && link->awaits_start() && !marks().has(link->plan.run, mark::refused))
            links.push_back(link);
    return links;
}

Task<bool> FlashCopy::start(uint64_t run) {
    const std::vector<FlashLink*> links = undecided();
    const auto is_ready = [run](FlashLink* link) {
        return link->plan.run == run && link->source->is_claimed() && link->target.is_claimed() &&
               link->source->online() && link->target.storage_.online() && link->area().online() &&
               (link->plan.previous_run == 0 || link->is_watching());
    };
    const bool stored = co_await ledger_.decide([&](Marks& next) {
        next.values[run] |= mark::started;
        return !links.empty() && std::ranges::all_of(links, is_ready);
    });
    if (!stored) co_return false;
    for (FlashLink* link : links) {
        if (link->plan.previous_run == 0) link->bitmap().skip_survey();
        if (link->target.plan_.incomplete) grounds_.clear(flashcopy_stopped, link->plan.target);
    }
    co_return true;
}

Task<Nanos> FlashCopy::survey() {
    Nanos pause = until_stirred;
    for (auto& entry : links_) {
        FlashLink& link = entry.second;
        if ((link.state() == FlashLink::State::clear && !link.is_watching()) || link.bitmap().is_surveyed())
            continue;
        const Status status = co_await link.bitmap().survey_next();
        if (status == Status::ok) co_return millisecond;
        pause = retry_pause;
    }
    co_return pause;
}

Task<Nanos> FlashCopy::keep_up() {
    FlashLink* link = view();
    if (link == nullptr || link->progress.is_clean) co_return until_stirred;
    if (link->is_live() && !link->is_finished()) co_return co_await copy_next(*link);
    // A link that broke waits for its plan to say so, by when nothing is in flight to it.
    if (!link->is_finished() && link->plan.phase != Phase::stopping) co_return until_stirred;
    if (link->progress.cleaned < plan_.sectors) co_return co_await clean_next(*link);
    co_return co_await wipe_next(*link);
}

// It ends on a grain.
Task<Stretch> FlashCopy::size_step(Mirror& from, Range range, const Pace& pace, bool holes_are_cheap) const {
    Stretch step = co_await from.probe(range);
    const uint64_t shortest = std::min(range.end, range.begin + pace.step_sectors());
    step.end =
        step.is_set || !holes_are_cheap ? shortest : std::max(shortest, round_down(step.end, grain_sectors_));
    co_return step;
}

Task<Nanos> FlashCopy::copy_next(FlashLink& link) {
    const Pace pace(grounds_.shard, link.plan.rate);
    if (pace.is_paused()) co_return until_stirred;
    uint64_t& cursor = link.progress.copied;
    if (cursor == plan_.sectors) {
        const bool stored = co_await ledger_.decide([&link](Marks& next) {
            next.values[link.plan.run] |= mark::finished;
            return link.is_live();
        });
        co_return stored ? 0 : retry_pause;
    }
    Stretch step = co_await link.has({cursor, plan_.sectors});
    Cause cause;
    if (step.status == Status::ok && !step.is_set) {
        const Holder holder = co_await find_holder(link.parent, link.root, {cursor, step.end});
        step = holder;
        if (step.status == Status::ok && holder.vdisk != this)
            step = co_await size_step(holder.vdisk->storage_, {cursor, holder.end}, pace,
                                      storage_.unmaps_cheaply() && dependants_.empty());
        Hold hold(graph_->lock);
        if (step.status == Status::ok) co_await hold.own({cursor, step.end});
        if (step.status == Status::ok && link.is_live())
            step.status = co_await fill(link, {cursor, step.end}, cause);
    }
    if (step.status == Status::ok) {
        cursor = step.end;
        if (std::exchange(link.progress.is_blocked, false)) grounds_.clear(copying_blocked, plan_.serial);
        co_return pace.pause_after(cause.copied_sectors);
    }
    // No write is at stake, and hosts may be using the target.
    if (step.status != Status::offline && !std::exchange(link.progress.is_blocked, true))
        grounds_.raise(copying_blocked, plan_.serial,
                       fmt::format("the FlashCopy onto it cannot copy a grain ({})", describe(step.status)));
    co_return retry_pause;
}

// Its children are about to hang from its parent, so they get the grains that they see in it. Copies of a
// finished target stay with that.
Task<Nanos> FlashCopy::clean_next(FlashLink& link) {
    std::vector<FlashLink*> heirs = link.children;
    std::erase_if(heirs, [&](const FlashLink* child) {
        return (link.is_finished() && child->source == this) ||
               !(child->is_live() || child->has_live_descendant());
    });
    uint64_t& cursor = link.progress.cleaned;
    if (heirs.empty()) {
        cursor = plan_.sectors;
        co_return 0;
    }
    const Pace pace(grounds_.shard, std::max(link.plan.clean_rate, default_rate));
    Cause cause;
    Stretch step = co_await link.has({cursor, plan_.sectors});
    if (step.status == Status::ok && step.is_set) {
        step = co_await size_step(storage_, {cursor, step.end}, pace,
                                  heirs[0]->target.storage_.unmaps_cheaply());
        Hold hold(graph_->lock);
        if (step.status == Status::ok) co_await hold.own({cursor, step.end});
        if (step.status == Status::ok) step.status = co_await protect_all(heirs, {cursor, step.end}, cause);
    }
    if (step.status == Status::failed || step.status == Status::medium_error) {
        // Its own maps are beyond use.
        Hold hold(graph_->lock);
        co_await hold.own({cursor, plan_.sectors});
        co_await abandon_descendants(link, {cursor, plan_.sectors});
    }
    if (step.status != Status::ok) co_return retry_pause;
    cursor = step.end;
    co_return pace.pause_after(cause.copied_sectors);
}

// A stopped snapshot gives its space back, if it can be reached.
Task<Nanos> FlashCopy::wipe_next(FlashLink& link) {
    uint64_t& cursor = link.progress.wiped;
    const bool is_junk =
        !link.is_finished() && !link.is_watching() && !link.plan.restoring && dependants_.empty();
    if (is_junk && storage_.is_sparse() && cursor < plan_.sectors) {
        Stretch step = co_await storage_.probe({cursor, plan_.sectors});
        if (step.status == Status::ok && step.is_set) {
            step.end = std::min(plan_.sectors, cursor + 256 * mib_sectors);
            step.status = co_await storage_.write(Access::of(Operation::unmap, {cursor, step.end}));
        }
        cursor = step.status == Status::ok ? step.end : plan_.sectors;
        co_return 0;
    }
    if (link.plan.vital && is_junk) storage_.forget_promises(everything);
    link.progress.is_clean = true;
    ledger_.on_decision();
    co_return until_stirred;
}

bool FlashCopy::is_prepared() const {
    return std::ranges::any_of(mappings_, [this](const FlashLink* link) {
        return link->plan.prepared && (link->source == this || &link->target == this);
    });
}

uint64_t FlashCopy::cleaned() const {
    return onto_ != nullptr && onto_->progress.is_clean ? onto_->plan.serial : 0;
}

bool FlashCopy::contradicts_plans() const {
    return cleaned() != 0 || std::ranges::any_of(mappings_, [this](const FlashLink* link) {
               const FlashPlan& plan = link->plan;
               if (plan.phase == Phase::starting)
                   return link->anchor == this && marks().has(plan.run, mark::started | mark::refused);
               if (&link->target != this || !marks().has(plan.run, mark::broken)) return false;
               return !plan.spoiled || (plan.phase == Phase::copying && !link->is_finished());
           });
}

std::vector<FlashFacts> FlashCopy::facts() {
    std::vector<FlashFacts> all;
    for (auto& [serial, link] : links_) {
        FlashFacts& facts =
            all.emplace_back(FlashFacts{serial, link.plan.prepared && is_drained && link.source->is_drained});
        if (link.state() != FlashLink::State::clear)
            facts.progress = link.is_finished() ? 100 : std::min(99U, link.bitmap().percent_had());
        else if (link.plan.phase == Phase::idle && link.plan.run != 0)
            facts.progress = 100;
        if (link.has_live_descendant() && !link.progress.is_clean && !link.is_live())
            facts.clean_progress = static_cast<uint32_t>(link.progress.cleaned * 100 / plan_.sectors);
        if (link.is_watching()) facts.difference = 100 - link.bitmap().percent_unchanged();
    }
    return all;
}

}  // namespace svc::vdisk
