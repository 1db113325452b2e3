#include "tests/sim/nemesis.h"

#include "tests/sim/node.h"

namespace svc::sim {

enum class Fault : uint8_t {
    // No command may fail for these.
    create,
    remove,
    move,
    expand,
    prefer,
    abort,
    log_out,
    etcd_gone_for_one,
    etcd_gone_for_both,
    doubtful_proposals,
    // For these it may.
    crash_with_memory,
    crash_with_dump,
    crash_with_nothing,
    kill_both,
    power_cut,
    stop,
    stop_both,
    freeze,
    store_fails,
    hosts_stall,
    link_delay,
    link_reset,
    one_way_partition,
    partition,
    isolation,
    array_errors,
    recover,
    replace,

    // Without reservations, a write is assumed never to be this late.
    array_slow,
    late_writes,
    cable_cut,
    cable_stalled,
    all_cables_stalled,
    array_power_cut,
    array_lost,
    count,
};

namespace {

using Remains = Machine::Remains;
using group::partner_of;

const std::array<Counter, static_cast<size_t>(Fault::count)> counters{{
    {"commands of an admin", "create a vdisk"},
    {"commands of an admin", "remove a vdisk"},
    {"commands of an admin", "move a vdisk to another group and back"},
    {"commands of an admin", "expand a vdisk"},
    {"commands of an admin", "change the preferred node"},
    {"faults", "aborts and resets"},
    {"faults", "logout"},
    {"faults", "etcd unreachable from one node"},
    {"faults", "etcd unreachable from both"},
    {"faults", "proposals late or unheard"},
    {"faults", "crash with memory"},
    {"faults", "crash with a dump"},
    {"faults", "crash with nothing"},
    {"faults", "both processes killed"},
    {"faults", "power cut of both"},
    {"faults", "planned stop"},
    {"faults", "planned stop of both"},
    {"faults", "freeze"},
    {"faults", "local store fails"},
    {"faults", "hosts stall their data"},
    {"faults", "link delay"},
    {"faults", "link reset"},
    {"faults", "one-way partition"},
    {"faults", "partition"},
    {"faults", "node cut off from partner and etcd"},
    {"faults", "array errors"},
    {"commands of an admin", "recovervdisk, if it is needed"},
    {"faults", "machine replaced by a new one"},
    {"faults", "array slow"},
    {"faults", "array holds writes for seconds"},
    {"faults", "cable cut"},
    {"faults", "cable stalled"},
    {"faults", "all of a node's cables stalled"},
    {"faults", "array power cut"},
    {"faults", "a pool's array lost"},
}};

const Counter follow_up("rare paths",
                        "a fault struck during a takeover, a join, a handover or a step of the layers");

}  // namespace

Nemesis::Nemesis(Site& site)
    : site_(site),
      follow_up_odds_(one_of({0, 4, 12, 40})),
      damage_odds_(site.plan.remote ? 0 : one_of({0, 0, 2})),
      impatience_odds_(one_of({0, 1, 4})) {
    const bool files = site.plan.disks == Plan::Disks::files;
    const Fault end = one_in(12) ? Fault::crash_with_memory : files ? Fault::array_slow : Fault::count;
    // A few kinds, each many times, go deeper than all of them at once.
    for (int64_t kinds = spread(2, 24); kinds > 0; --kinds)
        chosen_.push_back(static_cast<Fault>(below(static_cast<uint8_t>(end))));
    if (end == Fault::count && one_in(3))
        chosen_.push_back(one_of({Fault::late_writes, Fault::all_cables_stalled}));
    if (end == Fault::count && site.plan.layered && one_in(3)) chosen_.push_back(Fault::array_lost);
    if (site.plan.layered && one_in(2))
        chosen_.push_back(end == Fault::crash_with_memory
                              ? Fault::prefer
                              : one_of({Fault::prefer, Fault::crash_with_memory, Fault::power_cut}));
    site.array.on_write_held = [this](uint32_t node) { on_write_held(node); };
    site.array.on_unstable_write = [this] {
        if (!active_ || !one_in(4)) return;
        counters[static_cast<size_t>(Fault::array_power_cut)]();
        undo_after(duration(), [this] {
            say("=== array power cut");
            site_.array.lose_power(one_in(2));
        });
    };
    site.on_layer_step = site.etcd.on_proposal =
        site.wire.on_group_message = [this](uint32_t node) { on_protocol_step(node); };
}

uint32_t Nemesis::any_node() const { return site_.plan.single ? 1 : one_of({1U, 2U}); }

Nanos Nemesis::begin() {
    active_ = true;
    // The first faults should find layers to strike at.
    Nanos time = site_.plan.layered ? between(0, 3 * second) : 0;
    for (int64_t episodes = one_in(16) ? 24 : between(3, 9); episodes > 0; --episodes) {
        after(time, [this] { episode(); });
        time += one_in(3) ? spread(millisecond, site_.plan.lease) : between(0, 5 * site_.plan.lease);
    }
    time += between(0, 2 * site_.plan.lease);
    site_.hosts.burst(24, time);
    if (!site_.plan.layered) return time;
    site_.hosts.burst(40, 100 * millisecond);
    for (int64_t commands = between(6, 40); commands > 0; --commands)
        after(between(0, time), [this] { command(); });
    return time;
}

// Hosts are busy while a node learns of it, and acts on it.
void Nemesis::command() {
    if (!active_ || site_.plan.remote) return;
    const Plan& plan = site_.plan;
    const Nanos length = (plan.single ? millisecond : spread(millisecond, plan.configuration_delay)) +
                         spread(1, 16) * plan.array_delay;
    site_.hosts.burst(between(4, 24), length);
    after(between(0, length / 2), [this] {
        if (active_) site_.storage_admin.give_command();
    });
}

void Nemesis::episode() {
    const Plan& plan = site_.plan;
    const Nanos length = spread(1, 16) * (plan.host_delay + plan.link_delay + plan.array_delay / 4);
    site_.hosts.burst(between(8, 40), length);
    if (plan.layered) command();
    after(between(0, length), [this] {
        const uint32_t node = any_node();
        one_in(2) ? strike(node) : strike_at_step(node, spread(1, 32));
        if (one_in(3)) strike(any_node());
    });
}

void Nemesis::on_protocol_step(uint32_t node) {
    if (!active_) return;
    if (one_in(4)) site_.hosts.burst(4, 2 * (site_.plan.etcd_delay + site_.plan.link_delay));
    if (follow_ups_left_ == 0 || !one_in(follow_up_odds_)) return;
    --follow_ups_left_;
    follow_up();
    if (one_in(2)) return strike_at_step(node, spread(1, 8));
    after(spread(microsecond, 4 * site_.plan.etcd_delay), [this] { strike(any_node()); });
}

void Nemesis::strike_at_step(uint32_t node, uint32_t steps) {
    if (Node* const victim = site_.machine(node).node)
        victim->process.set_trap(steps, [this, node] {
            in_turn_ = true;
            strike(node);
            in_turn_ = false;
        });
}

// A stuck write is most dangerous once its vdisk is in other hands.
void Nemesis::on_write_held(uint32_t node) {
    if (now() < next_desertion_) return;
    next_desertion_ = now() + 4 * site_.plan.lease;
    after(spread(microsecond, site_.plan.lease), [this, node] {
        strike(
            one_of({Fault::crash_with_memory, Fault::crash_with_nothing, Fault::crash_with_dump,
                    Fault::isolation, Fault::freeze, Fault::stop, Fault::prefer, Fault::move, Fault::remove}),
            node);
        site_.hosts.burst(24, 3 * site_.plan.lease);
    });
}

void Nemesis::strike(uint32_t node) { strike(chosen_[below(chosen_.size())], node); }

void Nemesis::strike(Fault fault, uint32_t node) {
    if (!active_) return;
    if (site_.plan.remote && fault < Fault::prefer) fault = Fault::prefer;
    const auto number = static_cast<size_t>(fault);
    const Plan& plan = site_.plan;
    const Nanos time = duration();
    counters[number]();
    say("=== {}: node {}, {} ms", counters[number].name, node, time / millisecond);
    site_.healthy &= fault < Fault::crash_with_memory;
    // The end of a fault is as dangerous as its start.
    if (fault >= Fault::crash_with_memory)
        after(time * between(80, 100) / 100, [this, time] { site_.hosts.burst(12, time / 4); });

    if (fault >= Fault::crash_with_memory && one_in(impatience_odds_)) {
        for (int i = 0; i < 3; ++i)
            after(spread(microsecond, time),
                  [this] { one_in(3) ? site_.hosts.log_out() : site_.hosts.abort_something(); });
    }

    switch (fault) {
        case Fault::create: return site_.admin.create();
        case Fault::remove: return site_.admin.remove();
        case Fault::move: return site_.admin.move_out_and_back();
        case Fault::expand: return site_.admin.expand();
        case Fault::prefer: return site_.admin.change_preferred_node();
        case Fault::recover: site_.admin.recover_vdisks(); return site_.admin.abandon(node);
        case Fault::replace:
            crash(node, Remains::nothing, time);
            return after(below(time), [this, node] { site_.admin.replace(node); });
        case Fault::abort:
            for (int i = 0; i < 6; ++i)
                after(spread(microsecond, time), [this] { site_.hosts.abort_something(); });
            return;
        case Fault::log_out: return site_.hosts.log_out();
        case Fault::hosts_stall: return set_for(time, site_.hosts.stall_odds, 4);

        case Fault::etcd_gone_for_both: cut_off_etcd(partner_of(node), time); [[fallthrough]];
        case Fault::etcd_gone_for_one: return cut_off_etcd(node, time);
        case Fault::doubtful_proposals: return set_for(4 * time, site_.etcd.doubt_odds, 2);

        case Fault::kill_both: crash(partner_of(node), Remains::memory, duration()); [[fallthrough]];
        case Fault::crash_with_memory: return crash(node, Remains::memory, time);
        case Fault::crash_with_dump: return crash(node, Remains::dump, time);
        case Fault::crash_with_nothing: return crash(node, Remains::nothing, time);
        case Fault::power_cut:
            if (plan.disks != Plan::Disks::files && one_in(3)) site_.array.lose_power(one_in(2));
            crash(node, one_of({Remains::dump, Remains::nothing}), time);
            return after(spread(microsecond, 20 * millisecond), [this, node] {
                if (active_) crash(partner_of(node), one_of({Remains::dump, Remains::nothing}), duration());
            });
        case Fault::stop_both:
            after(spread(microsecond, 50 * millisecond), [this, node] { stop(partner_of(node)); });
            [[fallthrough]];
        case Fault::stop: return stop(node);
        case Fault::freeze:
            // Between the look at the lease and the write, only a reservation can stop a node.
            if (in_turn_ && plan.disks == Plan::Disks::files) return;
            if (site_.machine(node).up()) site_.machine(node).node->process.freeze(time);
            return;
        case Fault::store_fails:
            site_.machine(node).disk_fails = true;
            return undo_after(time, [this, node] { site_.machine(node).disk_fails = false; });

        case Fault::link_delay:
            site_.wire.extra_delay = spread(millisecond, plan.lease);
            return undo_after(time, [this] { site_.wire.extra_delay = 0; });
        case Fault::link_reset: return site_.wire.reset();
        case Fault::isolation: cut_off_etcd(node, time); [[fallthrough]];
        case Fault::partition: block(partner_of(node), time); [[fallthrough]];
        case Fault::one_way_partition: return block(node, time);

        case Fault::array_errors: return set_for(time, site_.array.error_odds, one_of({1, 3, 10}));
        case Fault::array_slow:
            site_.array.extra_delay = spread(10 * millisecond, plan.timeouts.io / 2);
            return undo_after(time, [this] { site_.array.extra_delay = 0; });
        case Fault::late_writes: return set_for(time, site_.array.lag_odds, one_of({1, 4}));
        case Fault::cable_cut: return set_cable(node, below(plan.cables), Cable::State::cut, 2 * time);
        case Fault::cable_stalled:
            return set_cable(node, below(plan.cables), Cable::State::stalled, 2 * time);
        case Fault::all_cables_stalled:
            for (uint32_t cable = 0; cable < plan.cables; ++cable)
                set_cable(node, cable, Cable::State::stalled, 3 * time);

            return;
        case Fault::array_power_cut: return site_.array.lose_power(one_in(2));
        case Fault::array_lost: {
            const uint64_t pool = 1 + below(plan.pools);
            site_.array.set_absent(pool, true);
            const Nanos absence = one_in(2) ? time : time + 2 * plan.timeouts.no_path;
            site_.hosts.burst(24, absence);
            return undo_after(absence, [this, pool] { site_.array.set_absent(pool, false); });
        }
        case Fault::count: break;
    }
}

// Around a lease as often as not, for that is where the outcome is in the balance.
Nanos Nemesis::duration() const {
    const Nanos lease = site_.plan.lease;
    return one_in(3) ? spread(millisecond, lease) : between(lease / 2, 4 * lease);
}

void Nemesis::crash(uint32_t node, Remains remains, Nanos time) {
    Machine& machine = site_.machine(node);
    machine.crash(remains, remains != Remains::nothing && one_in(damage_odds_));
    if (remains == Remains::nothing) machine.lose_memory();
    if (one_in(2 * damage_odds_)) machine.spoil_dump();
    machine.start_after(time);
}

void Nemesis::stop(uint32_t node) {
    if (!active_) return;
    Machine& machine = site_.machine(node);
    machine.stop([this, &machine] { machine.start_after(duration()); });
}

void Nemesis::block(uint32_t node, Nanos time) {
    site_.wire.set_blocked(node, true);
    undo_after(time, [this, node] { site_.wire.set_blocked(node, false); });
}

void Nemesis::cut_off_etcd(uint32_t node, Nanos time) {
    site_.etcd.reachable[place_of(node)] = false;
    undo_after(time, [this, node] { site_.etcd.reachable[place_of(node)] = true; });
}

void Nemesis::set_cable(uint32_t node, uint32_t cable, Cable::State state, Nanos time) {
    site_.array.set_cable(node, cable, state);
    undo_after(time, [this, node, cable] { site_.array.set_cable(node, cable, Cable::State::up); });
}

void Nemesis::set_for(Nanos time, uint64_t& odds, uint64_t value) {
    odds = value;
    undo_after(time, [&odds] { odds = 0; });
}

void Nemesis::undo_after(Nanos time, Action undo) {
    ++in_force_;
    after(time, [this, undo = std::move(undo)] {
        --in_force_;
        undo();
    });
}

}  // namespace svc::sim
