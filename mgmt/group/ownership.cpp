// Ownership: what belongs where.
#include "mgmt/group/ownership.h"

#include <algorithm>
#include <utility>

namespace svc::group {

using Kind = Message::Kind;

Ownership::Ownership(const Surroundings& surroundings, uint32_t node, scsi::Server& server,
                     scsi::Router& router, SavedStates& states)
    : around_(surroundings),
      node_(node),
      server_(server),
      router_(router),
      states_(states),
      watch_timer_(around_.shard),
      stuck_timer_(around_.shard),
      settle_timer_(around_.shard) {}

void Ownership::add(VdiskConfig config) {
    states_.add(config.disk.serial, config.tenure, std::move(config.disk.saved_state));
    config.disk.saved_state = states_.of(config.tenure);
    server_.add_disk(config.disk);
    Vdisk& vdisk = vdisks_[config.disk.serial];
    vdisk.config = std::move(config);
    by_tenure_[vdisk.config.tenure] = &vdisk;
    leads_ && !departed_ && !resting_ ? take({&vdisk}) : set_route(vdisk, others_);
    advance_later(vdisk);
}

void Ownership::set_preferred_node(uint64_t serial, uint32_t node) {
    Vdisk& vdisk = vdisks_.at(serial);
    vdisk.config.preferred_node = node;
    advance_later(vdisk);
}

void Ownership::retire(uint64_t serial, bool keep_data) {
    Vdisk& vdisk = vdisks_.at(serial);
    leave_server(vdisk);
    vdisk.fate = std::max(vdisk.fate, keep_data ? Fate::moves : Fate::ends);
    stuck_.erase(vdisk.config.tenure);
    advance_later(vdisk);
}

void Ownership::remove(uint64_t serial, std::function<void()> done) {
    vdisks_.at(serial).removed = std::move(done);
    states_.give_up_marks(serial);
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
    // The pause allows for a partner that is about to learn of a new plan.
    return around_.shard.now() < moving_until_ ||
           std::ranges::any_of(vdisks_, [](const auto& entry) { return entry.second.pending > 0; });
}

void Ownership::route_others(Route route) {
    others_ = route;
    partner_leaving_ = partner_departed_ = false;
    asked_.clear();
    wanted_.clear();
    arriving_.clear();
    route == Route::partner ? watch() : watch_timer_.cancel();
    advance_all();
}

void Ownership::take_all() {
    leads_ = true;
    departed_ = false;
    Family all;
    for (auto& [serial, vdisk] : vdisks_)
        if (vdisk.in(State::idle) && !vdisk.removed) all.push_back(&vdisk);
    take(all);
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

void Ownership::rest() {
    resting_ = true;
    advance_all();
}

bool Ownership::on_message(const Message& message) {
    if (message.kind == Kind::unsettled) {
        around_.environment.fence_partner_on(unsettled_in(message));
        return true;
    }
    if (message.kind == Kind::give) return on_give(message);
    const auto found = by_tenure_.find(message.subject);
    const bool known = found != by_tenure_.end();
    if (known && found->second->in(State::idle)) return true;  // It crossed our `give`.
    wanted_[message.subject] = message.value;
    if (known) advance_later(*found->second);
    return true;
}

bool Ownership::on_give(const Message& message) {
    arriving_.insert(message.subject);
    if (message.value > 0) return true;
    Family family;
    for (const uint64_t tenure : std::exchange(arriving_, {})) {
        const auto found = by_tenure_.find(tenure);
        // If it crossed our goodbye, the partner takes it back.
        if (found == by_tenure_.end() || found->second->removed || departed_) continue;
        if (!found->second->in(State::idle)) return false;
        family.push_back(found->second);
    }
    take(family);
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

// Without those that are leaving the group, each of which goes by itself.
Ownership::Family Ownership::family_of(Vdisk& vdisk) {
    if (vdisk.config.layers == nullptr) return {&vdisk};
    Family family;
    for (const uint64_t serial : vdisk.config.layers->family())
        if (const auto found = vdisks_.find(serial);
            found != vdisks_.end() && found->second.fate == Fate::stays)
            family.push_back(&found->second);
    return family;
}

// With an older plan, the partner would not know where our data is, or what our marks mean.
bool Ownership::is_wanted(const Vdisk& vdisk) const {
    const auto found = wanted_.find(vdisk.config.tenure);
    return found != wanted_.end() && found->second >= vdisk.revision();
}

void Ownership::set_route(const Vdisk& vdisk, Route route) {
    if (vdisk.fate == Fate::stays) router_.set_route(vdisk.serial(), route);
}

void Ownership::wait_idle(Vdisk& vdisk, uint32_t home) {
    const uint64_t tenure = vdisk.config.tenure;
    set_route(vdisk, others_);
    if (others_ != Route::partner || home != node_) {
        asked_.erase(tenure);
        return;
    }
    const uint64_t revision = vdisk.revision();
    const auto [asked, first] = asked_.try_emplace(tenure, revision);
    if (std::exchange(asked->second, revision) != revision || first)
        Message{.kind = Kind::want, .subject = tenure, .value = revision}.send(around_.link);
}

// Plans and families change unannounced. This looks at the vdisks that are changing hands, and at a few
// others.
void Ownership::watch() {
    constexpr size_t others_at_a_time = 64;
    watch_timer_.start(100 * millisecond, [this] { watch(); });
    for (const std::map<uint64_t, uint64_t>* requests : {&asked_, &wanted_})
        for (const auto& request : *requests) due_.insert(request.first);
    auto next = vdisks_.upper_bound(last_watched_);
    for (size_t i = 0; i < others_at_a_time && next != vdisks_.end(); ++i, ++next) {
        due_.insert(next->second.config.tenure);
        last_watched_ = next->first;
    }
    if (next == vdisks_.end()) last_watched_ = 0;
    advance_due();
}

void Ownership::advance_all() {
    for (const auto& entry : by_tenure_) due_.insert(entry.first);
    advance_due();
}

// So that a family is looked at once, however many of its members have news.
void Ownership::advance_later(const Vdisk& vdisk) {
    due_.insert(vdisk.config.tenure);
    if (!due_entry_.linked()) around_.shard.run_queue().sched_async(due_entry_, [this] { advance_due(); });
}

void Ownership::advance_due() {
    while (!due_.empty()) {
        const auto found = by_tenure_.find(due_.extract(due_.begin()).value());
        if (found == by_tenure_.end()) continue;
        Vdisk& vdisk = *found->second;
        vdisk.fate == Fate::stays ? advance_family(family_of(vdisk)) : advance_departure(vdisk);
    }
    on_change();
}

// Each step looks afresh at what is wanted, so a handover whose reason has gone is undone from wherever it
// is.
void Ownership::advance_family(const Family& family) {
    const uint32_t home = heir() != 0 ? heir() : family.front()->config.preferred_node;
    Family here;
    bool to_go = true;
    for (Vdisk* vdisk : family) {
        due_.erase(vdisk->config.tenure);
        if (!vdisk->is_owned()) {
            wait_idle(*vdisk, home);
            continue;
        }
        here.push_back(vdisk);
        to_go = to_go && (resting_ || (home != node_ && is_wanted(*vdisk))) &&
                !stuck_.contains(vdisk->config.tenure);
    }
    if (!here.empty()) to_go ? step_away(here) : step_back(here);
}

void Ownership::advance_departure(Vdisk& vdisk) {
    asked_.erase(vdisk.config.tenure);
    if (vdisk.pending > 0) return;
    switch (vdisk.machine.state()) {
        case State::draining:
        case State::quiescing: return resume(vdisk);
        case State::serving:
            if (!stuck_.contains(vdisk.config.tenure)) stand_down(vdisk);
            return;
        case State::stood_down: return deactivate(vdisk);
        default:
            if (vdisk.removed) return finish_removal(vdisk);
            if (vdisk.in(State::deactivated)) release(vdisk);
    }
}

}  // namespace svc::group
