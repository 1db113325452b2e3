#include "mgmt/group/ownership.h"

#include <algorithm>
#include <utility>

#include "cache/volume.h"

namespace svc::group {

using Kind = Message::Kind;

Ownership::Ownership(const Surroundings& surroundings, uint32_t node, scsi::Server& server,
                     scsi::Router& router, SavedStates& states)
    : around_(surroundings),
      node_(node),
      server_(server),
      router_(router),
      states_(states),
      stuck_timer_(around_.shard),
      settle_timer_(around_.shard) {}

void Ownership::add(VdiskConfig config) {
    states_.add(config.disk.serial, config.tenure, std::move(config.disk.saved_state));
    config.disk.saved_state = states_.of(config.tenure);
    server_.add_disk(config.disk);
    Vdisk& vdisk = vdisks_[config.disk.serial];
    vdisk.config = std::move(config);
    by_tenure_[vdisk.config.tenure] = &vdisk;
    if (leads_ && !departed_) take(vdisk);
    advance(vdisk);
}

void Ownership::set_preferred_node(uint64_t serial, uint32_t node) {
    Vdisk& vdisk = vdisks_.at(serial);
    vdisk.config.preferred_node = node;
    advance(vdisk);
}

void Ownership::retire(uint64_t serial, bool keep_data) {
    Vdisk& vdisk = vdisks_.at(serial);
    leave_server(vdisk);
    vdisk.fate = std::max(vdisk.fate, keep_data ? Fate::moves : Fate::ends);
    stuck_.erase(vdisk.config.tenure);
    advance(vdisk);
}

void Ownership::remove(uint64_t serial, std::function<void()> done) {
    vdisks_.at(serial).removed = std::move(done);
    retire(serial, false);
}

void Ownership::leave_server(Vdisk& vdisk) {
    if (vdisk.fate != Fate::stays) return;
    states_.on_left_server(vdisk.config.tenure);
    ++vdisk.pending;
    server_.remove_disk(vdisk.serial(), [this, &vdisk] { end_call(vdisk); });
}

uint32_t Ownership::owner_of(uint64_t serial) const {
    const auto found = vdisks_.find(serial);
    if (found == vdisks_.end()) return 0;
    if (!found->second.machine.in(State::idle)) return node_;
    return others_ == Route::partner ? partner_of(node_) : 0;
}

bool Ownership::moves_any() const {
    return std::ranges::any_of(vdisks_, [](const auto& entry) { return entry.second.pending > 0; });
}

void Ownership::route_others(Route route) {
    others_ = route;
    partner_leaving_ = partner_departed_ = false;
    asked_.clear();
    wanted_.clear();
    advance_all();
}

void Ownership::take_all() {
    leads_ = true;
    departed_ = false;
    for (auto& [serial, vdisk] : vdisks_)
        if (vdisk.machine.in(State::idle) && !vdisk.removed) take(vdisk);
    advance_all();
}

void Ownership::set_leaving(uint32_t node) {
    (node == node_ ? leaving_ : partner_leaving_) = true;
    advance_all();
}

void Ownership::set_departed(uint32_t node) {
    (node == node_ ? departed_ : partner_departed_) = true;
    advance_all();
}

bool Ownership::on_message(const Message& message) {
    if (message.kind == Kind::unsettled) {
        around_.environment.fence_partner_on(unsettled_in(message));
        return true;
    }
    const auto found = by_tenure_.find(message.subject);
    Vdisk* const vdisk = found == by_tenure_.end() ? nullptr : found->second;
    if (message.kind == Kind::want) wanted_.insert(message.subject);
    // If it crossed our goodbye, the partner takes it back.
    if (vdisk == nullptr || vdisk->removed || departed_) return true;
    if (message.kind == Kind::give) {
        if (!vdisk->machine.in(State::idle)) return false;
        take(*vdisk);
    }
    advance(*vdisk);
    return true;
}

// If both are to stop, the leader stops last.
uint32_t Ownership::heir() const {
    if (partner_departed_) return node_;
    if (departed_) return partner_of(node_);
    if (leaving_ && partner_leaving_) return leads_ ? node_ : partner_of(node_);
    if (leaving_) return partner_of(node_);
    return partner_leaving_ ? node_ : 0;
}

uint32_t Ownership::home_of(const Vdisk& vdisk) const {
    return heir() != 0 ? heir() : vdisk.config.preferred_node;
}

bool Ownership::is_to_go(const Vdisk& vdisk) const {
    return vdisk.fate == Fate::stays && home_of(vdisk) != node_ && wanted_.contains(vdisk.config.tenure);
}

void Ownership::set_route(const Vdisk& vdisk, Route route) {
    if (vdisk.fate == Fate::stays) router_.set_route(vdisk.serial(), route);
}

void Ownership::advance_all() {
    for (auto& [serial, vdisk] : vdisks_) advance(vdisk);
    on_change();
}

void Ownership::end_call(Vdisk& vdisk) {
    --vdisk.pending;
    advance(vdisk);
}

// Each step looks afresh at what is wanted, so a handover whose reason has gone is undone from wherever it
// is.
void Ownership::advance(Vdisk& vdisk) {
    if (vdisk.pending > 0) return;
    if (vdisk.removed) return finish_removal(vdisk);
    switch (vdisk.machine.state()) {
        case State::idle: wait_idle(vdisk); break;
        case State::serving:
            if (stuck_.contains(vdisk.config.tenure)) break;
            if (vdisk.fate != Fate::stays)
                stand_down(vdisk);
            else if (is_to_go(vdisk))
                drain(vdisk);
            break;
        case State::draining: is_to_go(vdisk) ? quiesce(vdisk) : resume(vdisk); break;
        case State::quiescing: is_to_go(vdisk) ? stand_down(vdisk) : resume(vdisk); break;
        case State::stood_down:
            if (vdisk.fate != Fate::stays)
                release(vdisk);
            else
                is_to_go(vdisk) ? give(vdisk) : take(vdisk);
            break;
        case State::standing_down:
        case State::released: break;
    }
    on_change();
}

void Ownership::wait_idle(Vdisk& vdisk) {
    set_route(vdisk, others_);
    if (others_ != Route::partner || vdisk.fate != Fate::stays || home_of(vdisk) != node_)
        asked_.erase(vdisk.config.tenure);
    else if (asked_.insert(vdisk.config.tenure).second)
        Message{.kind = Kind::want, .subject = vdisk.config.tenure}.send(around_.link);
}

void Ownership::take(Vdisk& vdisk) {
    owned_ += vdisk.machine.in(State::idle) ? 1 : 0;
    vdisk.machine.fire(around_.shard, Event::take);
    asked_.erase(vdisk.config.tenure);
    if (vdisk.config.layers != nullptr) vdisk.config.layers->claim();
    vdisk.config.volume->take_over();
    if (vdisk.config.layers != nullptr) vdisk.config.layers->activate();
    set_route(vdisk, Route::local);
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
        const auto stopped = [this, &vdisk] {
            if (vdisk.config.layers != nullptr) vdisk.config.layers->yield();
            vdisk.machine.fire(around_.shard, Event::stopped);
            end_call(vdisk);
        };
        if (vdisk.config.layers != nullptr) return vdisk.config.layers->deactivate(stopped);
        vdisk.config.forget_maps ? vdisk.config.forget_maps(stopped) : stopped();
    });
}

void Ownership::note_stuck(Vdisk& vdisk) {
    stuck_.insert(vdisk.config.tenure);
    if (!stuck_timer_.running()) {
        stuck_timer_.start(second, [this] {
            for (const uint64_t tenure : std::exchange(stuck_, {})) advance(*by_tenure_.at(tenure));
        });
    }
    --vdisk.pending;
    resume(vdisk);
}

void Ownership::resume(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::resume);
    vdisk.config.volume->set_write_through(false);
    set_route(vdisk, Route::local);
    advance(vdisk);
}

void Ownership::give(Vdisk& vdisk) {
    vdisk.machine.fire(around_.shard, Event::give);
    --owned_;
    wanted_.erase(vdisk.config.tenure);
    // A write that we gave up on must not land on the partner's newer one.
    if (!around_.environment.is_settled(vdisk.serial()))
        send_unsettled(around_.link, around_.environment.unsettled_mdisks());
    router_.hand_over(vdisk.serial());
    Message{.kind = Kind::give, .subject = vdisk.config.tenure}.send(around_.link);
    set_route(vdisk, Route::partner);
}

// Without a lease, the partner may have become the owner and still be writing.
void Ownership::release(Vdisk& vdisk) {
    if (around_.lease.valid() && around_.environment.is_settled(vdisk.serial())) {
        vdisk.machine.fire(around_.shard, Event::release);
        --owned_;
        const uint64_t tenure = vdisk.config.tenure;
        return around_.environment.on_released(vdisk.serial(), tenure, states_.of(tenure));
    }
    unsettled_.insert(vdisk.config.tenure);
    if (settle_timer_.running()) return;
    settle_timer_.start(50 * millisecond, [this] {
        for (const uint64_t tenure : std::exchange(unsettled_, {})) advance(*by_tenure_.at(tenure));
    });
}

void Ownership::finish_removal(Vdisk& vdisk) {
    ++vdisk.pending;
    around_.shard.run_queue().sched_async(vdisk.removal, [this, &vdisk] {
        const uint64_t tenure = vdisk.config.tenure;
        const std::function<void()> done = std::move(vdisk.removed);
        if (!vdisk.machine.in(State::idle) && !vdisk.machine.in(State::released)) --owned_;
        for (std::set<uint64_t>* tenures : {&asked_, &wanted_, &stuck_, &unsettled_}) tenures->erase(tenure);
        states_.remove(tenure);
        by_tenure_.erase(tenure);
        vdisks_.erase(vdisk.serial());
        on_change();
        done();
    });
}

}  // namespace svc::group
