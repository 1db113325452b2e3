// Stack: its background work. A step that waits for the cache does so outside the gate, as the cache may need
// to pass it first, and looks at everything again afterwards.
#include "vdisk/estate.h"
#include "vdisk/stack.h"

namespace svc::vdisk {

template <class Step>
Task<Nanos> Stack::inside(Step step) {
    Pass pass(*this);
    co_await pass.enter();
    if (!chores_.is_enabled() || plan_.retired) co_return until_stirred;
    co_return co_await step();
}

void Stack::add_chores() {
    chores_.add([this] { return inside([this] { return mirror().sweep(); }); });
    chores_.add([this] { return inside([this] { return mirror().tidy_log(); }); });
    chores_.add([this] { return inside([this] { return mirror().keep_thin_copies(); }); });
    chores_.add([this] { return inside([this] { return flash().keep_up(); }); });
    chores_.add([this] { return inside([this] { return flash().survey(); }); });
    chores_.add([this] { return inside([this] { return move_extents(); }); });
    chores_.add([this] { return inside([this] { return tidy_changes(); }); });
    chores_.add([this] { return drain_for_plans(); });
    chores_.add([this] { return plan_.is_trimming() && mirror().droppable() == 0 ? trim() : drop_copy(); });
    chores_.add([this] { return purge(); });
    chores_.add([this] { return start_flashes(); });
}

Task<Nanos> Stack::move_extents() {
    std::optional<Relocator>& relocator = layers_->relocator;
    if (!relocator || plan_.move.cancelled) co_return until_stirred;
    const Nanos pause =
        co_await relocator->step(Pace(grounds_.shard, plan_.migration_paused ? 0 : plan_.migration_rate));
    if (relocator->has_given_up()) estate_.note_findings(serial_, false);
    co_return pause;
}

Task<Nanos> Stack::tidy_changes() {
    std::optional<IntentLog>& log = layers_->changes;
    if (!log || !log->is_loaded() || log->is_stored()) co_return until_stirred;
    co_await log->tidy();
    co_return log->is_stored() ? 0 : retry_pause;
}

Task<Status> Stack::ask_cache(void (Steward::*call)(uint64_t, Steward::Done), uint64_t vdisk) {
    Status status = Status::ok;
    co_await until_called([&](Callback resume) {
        (grounds_.steward.*call)(vdisk, [&status, resume](Status result) {
            status = result;
            resume();
        });
    });
    co_return status;
}

Task<Status> Stack::ask_caches(void (Steward::*call)(uint64_t, Steward::Done),
                               const std::set<uint64_t>& vdisks) {
    Fork fork(grounds_.shard.run_queue());
    for (const uint64_t vdisk : vdisks) fork.add(ask_cache(call, vdisk));
    co_return co_await fork.join();
}

void Stack::review_preparation() {
    const bool is_wanted = chores_.is_enabled() && (starts_ > 0 || flash().is_prepared());
    if (!is_wanted) flash().is_drained = false;
    if (std::exchange(is_prepared_, is_wanted) != is_wanted)
        grounds_.steward.set_prepared(serial_, is_wanted);
}

Task<Nanos> Stack::drain_for_plans() {
    const std::vector<uint64_t> ceilings = mirror().undrained_ceilings();
    const bool prepares = is_prepared_ && flash().is_prepared() && !flash().is_drained;
    const uint64_t probation = mirror().undrained_probation();
    if (ceilings.empty() && probation == 0 && !prepares) co_return until_stirred;
    // A change volume holds room for its secondary's dirty pages too.
    std::set<uint64_t> claimants{serial_};
    if (const FlashPlan* onto = grounds_.catalog.link_onto(serial_); onto != nullptr && onto->vital)
        claimants.insert(onto->source);
    const Status status = co_await ask_caches(&Steward::drain, claimants);
    if (status != Status::ok || !chores_.is_enabled()) co_return retry_pause;
    if (prepares) flash().is_drained = is_prepared_;
    mirror().note_drained(ceilings);
    mirror().pass_probations(probation);
    estate_.note_findings(serial_, true);
    co_return 0;
}

// Writes from before a thin successor got any were promised no room there, so they land first. A copy that is
// split off has all that was acknowledged.
Task<Nanos> Stack::drop_copy() {
    const uint64_t copy = mirror().droppable();
    if (copy == 0)
        co_return std::ranges::any_of(plan_.copies, &CopyPlan::leaving) ? retry_pause / 10 : until_stirred;
    const bool splits = plan_.find_copy(copy)->heir != 0;
    Status status = co_await ask_cache(&Steward::drain, serial_);
    if (status != Status::ok) co_return retry_pause;
    if (splits) status = co_await ask_cache(&Steward::hold, serial_);
    Pass pass(*this);
    co_await pass.enter();
    bool dropped = false;
    if (status == Status::ok && mirror().droppable() == copy && splits == (plan_.find_copy(copy)->heir != 0))
        dropped = co_await mirror().drop(copy);
    if (splits) grounds_.steward.release(serial_, false);
    co_return dropped ? 0 : retry_pause;
}

// What lay beyond the new end must read as zeros if the vdisk grows again.
Task<Nanos> Stack::trim() {
    if (layers_->is_trimmed) co_return until_stirred;
    Status status = co_await ask_cache(&Steward::drain, serial_);
    if (status != Status::ok) co_return retry_pause;
    status = co_await ask_cache(&Steward::hold, serial_);
    grounds_.steward.release(serial_, status == Status::ok);
    Pass pass(*this);
    co_await pass.enter();
    if (status != Status::ok || !plan_.is_trimming() || !ledger_.is_open()) co_return retry_pause;
    status = co_await mirror().trim();
    if (status != Status::ok) co_return retry_pause;
    layers_->is_trimmed = true;
    estate_.note_findings(serial_, true);
    co_return 0;
}

Task<Nanos> Stack::purge() {
    if (!flash().awaits_purge) co_return until_stirred;
    const Status status = co_await ask_cache(&Steward::hold, serial_);
    if (status == Status::ok) flash().awaits_purge = false;
    grounds_.steward.release(serial_, true);
    announce_change();
    co_return status == Status::ok ? until_stirred : retry_pause;
}

Task<Nanos> Stack::start_flashes() {
    constexpr uint32_t max_attempts = 3;
    uint64_t run = 0;
    std::set<uint64_t> sources;
    std::set<uint64_t> targets;
    {
        Pass pass(*this);
        co_await pass.enter();
        for (const FlashLink* link : flash().undecided()) {
            run = link->plan.run;
            sources.insert(link->plan.source);
            targets.insert(link->plan.target);
        }
        if (run == 0) co_return until_stirred;
        for (const uint64_t vdisk : estate_.entangled_with(serial_)) {
            const Stack& member = *estate_.stacks_.at(vdisk);
            if (member.ledger_.is_unreadable()) failed_starts_ = max_attempts;
            if (!member.chores_.is_enabled() && failed_starts_ < max_attempts) co_return 10 * millisecond;
        }
        if (failed_starts_ >= max_attempts) {
            const bool stored = co_await ledger_.add_flag(run, mark::refused);
            if (stored) failed_starts_ = 0;
            co_return stored ? 0 : retry_pause;
        }
    }
    const bool started = co_await try_start(run, sources, targets);
    failed_starts_ = started ? 0 : failed_starts_ + 1;
    co_return started ? 0 : retry_pause;
}

// Hosts are held only for the last drain, of the little that they wrote through meanwhile, and for one mark.
Task<bool> Stack::try_start(uint64_t run, const std::set<uint64_t>& sources,
                            const std::set<uint64_t>& targets) {
    std::set<uint64_t> vdisks = sources;
    vdisks.insert(targets.begin(), targets.end());
    const auto for_each = [&](auto visit) {
        for (const uint64_t vdisk : vdisks)
            if (estate_.stacks_.contains(vdisk)) visit(*estate_.stacks_.at(vdisk));
    };
    Status status = co_await ask_caches(&Steward::drain, vdisks);
    if (status != Status::ok) co_return false;
    for_each([](Stack& stack) {
        ++stack.starts_;
        stack.review_preparation();
    });
    status = co_await ask_caches(&Steward::drain, vdisks);
    bool started = false;
    if (status == Status::ok) {
        status = co_await ask_caches(&Steward::hold, vdisks);
        Pass pass(*this);
        co_await pass.enter();
        for_each([&status](const Stack& stack) {
            if (!stack.chores_.is_enabled()) status = Status::offline;
        });
        if (status == Status::ok) started = co_await flash().start(run);
        for (const uint64_t vdisk : vdisks)
            grounds_.steward.release(vdisk, started && targets.contains(vdisk));
    }
    for_each([](Stack& stack) {
        stack.starts_ -= std::min(stack.starts_, 1U);
        stack.review();
        stack.announce_change();
    });
    co_return started;
}

}  // namespace svc::vdisk
