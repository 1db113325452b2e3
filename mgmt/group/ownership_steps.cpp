// Ownership: the steps by which vdisks are taken, given away and released.
#include <algorithm>
#include <utility>

#include "cache/volume.h"
#include "mgmt/group/ownership.h"

namespace svc::group {

// The members that are furthest behind go on, once they all can.
void Ownership::step_away(const Family& family) {
    const auto state_of = [](const Vdisk* vdisk) { return vdisk->machine.state(); };
    const State state = state_of(std::ranges::min(family, {}, state_of));
    if (std::ranges::any_of(family,
                            [state](const Vdisk* vdisk) { return vdisk->in(state) && vdisk->pending > 0; }))
        return;
    if (state == State::deactivated && !resting_) return give(family);
    for (Vdisk* vdisk : family) {
        if (!vdisk->in(state)) continue;
        switch (state) {
            case State::serving: resting_ ? stand_down(*vdisk) : drain(*vdisk); break;
            case State::draining: quiesce(*vdisk); break;
            case State::quiescing: stand_down(*vdisk); break;
            case State::stood_down: deactivate(*vdisk); break;
            default: let_go(*vdisk, Event::rest); set_route(*vdisk, others_);
        }
    }
}

void Ownership::step_back(const Family& family) {
    Family stopped;
    for (Vdisk* vdisk : family) {
        if (vdisk->pending > 0) continue;
        if (vdisk->in(State::draining) || vdisk->in(State::quiescing)) resume(*vdisk);
        if (vdisk->in(State::stood_down) || vdisk->in(State::deactivated)) stopped.push_back(vdisk);
    }
    // Or their requests could keep another's layers from ever falling idle.
    if (std::ranges::none_of(family, [](const Vdisk* vdisk) { return vdisk->in(State::deactivating); }))
        take(stopped);
}

void Ownership::end_call(Vdisk& vdisk) {
    --vdisk.pending;
    moving_until_ = around_.shard.now() + second / 2;
    advance_later(vdisk);
}

void Ownership::take(const Family& family) {
    for (Vdisk* vdisk : family) {
        if (!vdisk->in(State::idle)) continue;
        ++owned_;
        asked_.erase(vdisk->config.tenure);
        if (vdisk->config.layers != nullptr) vdisk->config.layers->claim();
    }
    for (Vdisk* vdisk : family) vdisk->config.volume->take_over();
    for (Vdisk* vdisk : family) {
        if (vdisk->config.layers != nullptr && !vdisk->in(State::stood_down))
            vdisk->config.layers->activate();
        vdisk->machine.fire(around_.shard, Event::take);
    }
    for (const Vdisk* vdisk : family) {
        set_route(*vdisk, Route::local);
        advance_later(*vdisk);
    }
}

// Hosts go on meanwhile, so they are held only for the little that is left.
void Ownership::drain(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::drain);
    ++vdisk.pending;
    vdisk.config.volume->set_write_through(true);
    vdisk.config.volume->drain([this, &vdisk](Status status) {
        if (status != Status::ok) return note_stuck(vdisk);
        end_call(vdisk);
    });
}

void Ownership::quiesce(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::quiesce);
    ++vdisk.pending;
    router_.quiesce(vdisk.serial(), [this, &vdisk] { end_call(vdisk); });
}

void Ownership::stand_down(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::stand_down);
    ++vdisk.pending;
    vdisk.config.volume->stand_down(vdisk.fate == Fate::ends, [this, &vdisk](Status status) {
        if (status != Status::ok) return note_stuck(vdisk);
        vdisk.machine.fire(around_.shard, Event::stopped);
        end_call(vdisk);
    });
}

void Ownership::deactivate(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::deactivate);
    ++vdisk.pending;
    const auto stopped = [this, &vdisk] {
        vdisk.machine.fire(around_.shard, Event::stopped);
        end_call(vdisk);
    };
    vdisk.config.layers != nullptr ? vdisk.config.layers->deactivate(stopped) : stopped();
}

void Ownership::note_stuck(Vdisk& vdisk) {
    // One whose data was given up meanwhile needs no back end.
    if (vdisk.fate != Fate::ends) stuck_.insert(vdisk.config.tenure);
    if (!stuck_timer_.running()) {
        stuck_timer_.start(second, [this] {
            due_.merge(std::exchange(stuck_, {}));
            advance_due();
        });
    }
    --vdisk.pending;
    resume(vdisk);
}

void Ownership::resume(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::resume);
    vdisk.config.volume->set_write_through(false);
    set_route(vdisk, Route::local);
    advance_later(vdisk);
}

void Ownership::let_go(Vdisk& vdisk, Event event) {
    vdisk.machine.fire(around_.shard, event);
    --owned_;
    wanted_.erase(vdisk.config.tenure);
    if (vdisk.config.layers != nullptr) vdisk.config.layers->yield();
}

void Ownership::give(const Family& family) {
    Environment& environment = around_.environment;
    // A write that we gave up on must not land on the partner's newer one.
    if (!std::ranges::all_of(family,
                             [&](const Vdisk* vdisk) { return environment.is_settled(vdisk->serial()); }))
        send_unsettled(around_.link, environment.unsettled_mdisks());
    uint64_t to_follow = family.size();
    for (Vdisk* vdisk : family) {
        let_go(*vdisk, Event::give);
        router_.hand_over(vdisk->serial());
        Message{.kind = Message::Kind::give, .subject = vdisk->config.tenure, .value = --to_follow}.send(
            around_.link);
    }
    // No sooner, as the partner serves none until it has them all.
    for (const Vdisk* vdisk : family) set_route(*vdisk, Route::partner);
}

// Without a lease, the partner may have become the owner and still be writing. And a relative that stays may
// read through it, until the plans part them.
void Ownership::release(Vdisk& vdisk) {
    const auto is_owned = [&vdisk](const Vdisk* other) { return other != &vdisk && other->is_owned(); };
    if (around_.lease.valid() && around_.environment.is_settled(vdisk.serial()) &&
        std::ranges::none_of(family_of(vdisk), is_owned)) {
        let_go(vdisk, Event::release);
        const uint64_t tenure = vdisk.config.tenure;
        return around_.environment.on_released(vdisk.serial(), tenure, states_.of(tenure));
    }
    unsettled_.insert(vdisk.config.tenure);
    if (settle_timer_.running()) return;
    settle_timer_.start(50 * millisecond, [this] {
        due_.merge(std::exchange(unsettled_, {}));
        advance_due();
    });
}

void Ownership::finish_removal(Vdisk& vdisk) {
    if (vdisk.is_owned()) let_go(vdisk, Event::release);
    ++vdisk.pending;
    around_.shard.run_queue().sched_async(vdisk.removal, [this, &vdisk] {
        const uint64_t tenure = vdisk.config.tenure;
        const std::function<void()> done = std::move(vdisk.removed);
        wanted_.erase(tenure);
        stuck_.erase(tenure);
        unsettled_.erase(tenure);
        states_.remove(tenure);
        by_tenure_.erase(tenure);
        vdisks_.erase(vdisk.serial());
        on_change();
        done();
    });
}

}  // namespace svc::group
