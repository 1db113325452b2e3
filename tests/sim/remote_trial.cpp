#include "tests/sim/remote_trial.h"

#include <filesystem>

#include "tests/sim/nemesis.h"
#include "tests/sim/node.h"
#include "tests/sim/remote_rehearsal.h"
#include "tests/sim/remote_wires.h"

namespace svc::sim {
namespace {

using vdisk::Draft;
using vdisk::Replica;
using Role = Replica::Role;

constexpr uint64_t set = RemoteSystem::set;

const Counter site_lost("remote copy", "a secondary was opened with the primary's site gone");
const Counter switched("remote copy", "a switch went through");
const Counter cut_short("remote copy", "a command was cut short between its halves");
const Counter reunited("remote copy", "a primary was named after both sides were open");
const Counter retyped("remote copy", "a group changed between synchronous and cycling");
const Counter rearranged("remote copy", "a replica or its change volume was migrated or replaced");
const Counter equal_in_step("remote copy", "synchronous sides became equal");
const Counter equal_by_cycles("remote copy", "cycling sides became equal");
const Counter removed_amid_update("remote copy", "a relationship was removed in the middle of an update");

RemoteSystem& make_system(uint64_t id, uint32_t members, uint64_t sectors, const std::string& folder) {
    Plan plan = Plan::draw_layered();
    plan.remote = true;
    plan.single = one_in(2);
    plan.vast = plan.heavy = plan.reservations = false;
    plan.images = 0;
    plan.vdisks = members;
    plan.vdisk_sectors = sectors;
    plan.free_extents = UINT64_MAX;
    const std::string own_folder = fmt::format("{}/{}", folder, id);
    std::filesystem::create_directory(own_folder);
    scene() = id == 1 ? 'A' : 'B';
    return *new RemoteSystem(id, plan, own_folder);
}

uint32_t draw_cycle_seconds() { return one_of({1, 2, 5}); }

void open_up(RemoteSystem& secondary) {
    secondary.open("stop with access", [](Draft& draft) { draft.set_role(set, Role::idle, 0); });
}

// The admin of both systems, who gives one command after another while hosts write and faults strike.
class RemoteTrial {
public:
    RemoteTrial(RemoteSystem& near, RemoteSystem& far);

    void run_faults();
    void finish();

private:
    RemoteSystem& any() { return *systems_[below(2)]; }
    // Null if neither has that role.
    RemoteSystem* with_role(Role role);
    void begin_faults();
    void await_a_moment();
    void give_command();

    void open_secondary();
    void lose_site(Role role);
    void rehearse();
    void name_primary(RemoteSystem& primary, bool may_be_cut_short);
    bool switch_roles(Nanos patience, bool may_be_cut_short);
    void grow();
    void change_type();
    void rearrange(RemoteSystem& system);

    RemoteSystem& settle();
    void check_equal(RemoteSystem& primary);
    void unreplicate(RemoteSystem& system);

    std::array<RemoteSystem*, 2> systems_;
    RemoteWires wires_;
    std::array<Nemesis*, 2> nemeses_{};
    std::array<Nanos, 2> faults_end_{};
    const std::array<uint64_t, 2> fault_odds_{one_of({0U, 1U, 3U}), one_of({0U, 1U, 3U})};
    const uint64_t wire_odds_ = one_of({0, 1, 3});
    uint64_t message_odds_ = one_of({0, 100, 400});
    std::deque<Rehearsal> rehearsals_;
};

RemoteTrial::RemoteTrial(RemoteSystem& near, RemoteSystem& far)
    : systems_{&near, &far}, wires_(near.site, far.site) {
    near.other = &far;
    far.other = &near;
    // Hosts' writes should meet copies, and faults each step of the protocol.
    wires_.on_message = [this](uint64_t system) {
        if (one_in(16)) after(0, [this, system] { systems_[system - 1]->enter().hosts.begin_chain(2); });
        if (!one_in(message_odds_)) return;
        after(spread(microsecond, 10 * millisecond), [this] {
            if (!one_in(3)) return wires_.strike(spread(10 * millisecond, 4 * second));
            Machine& machine = any().enter().site.machines[below(2)];
            machine.crash(one_of({Machine::Remains::memory, Machine::Remains::nothing}));
            machine.start_after(spread(millisecond, 2 * second));
        });
    };
    run_for(spread(millisecond, 2 * second));
    const uint32_t cycle_seconds = one_in(2) ? 0 : draw_cycle_seconds();
    far.replicate(Role::secondary, cycle_seconds);
    near.replicate(Role::primary, cycle_seconds);
}

RemoteSystem* RemoteTrial::with_role(Role role) {
    RemoteSystem& chosen = any();
    return chosen.replica().role == role          ? &chosen
           : chosen.other->replica().role == role ? chosen.other
                                                  : nullptr;
}

void RemoteTrial::begin_faults() {
    for (size_t i = 0; i < systems_.size(); ++i) {
        if (now() < faults_end_[i] || !one_in(fault_odds_[i])) continue;
        Site& site = systems_[i]->enter().site;
        if (nemeses_[i] != nullptr) nemeses_[i]->end();
        nemeses_[i] = new Nemesis(site);
        faults_end_[i] = now() + nemeses_[i]->begin() + between(0, 20 * second);
    }
    if (one_in(wire_odds_))
        after(between(0, 4 * second), [this] { wires_.strike(spread(10 * millisecond, 12 * second)); });
}

// Updates are short, and are where most can go wrong.
void RemoteTrial::await_a_moment() {
    run_for(one_in(16) ? 35 * second : between(0, 6 * second));
    const RemoteSystem* const secondary = with_role(Role::secondary);
    if (secondary == nullptr || one_in(3)) return;
    if (one_in(2)) wires_.strike(spread(10 * millisecond, second));
    run_until([secondary] { return secondary->replica().frozen; }, 6 * second);
    run_for(spread(millisecond, second));
}

void RemoteTrial::run_faults() {
    for (int64_t commands = between(3, 10); commands > 0; --commands) {
        begin_faults();
        if (one_in(4)) rearrange(any());
        await_a_moment();
        give_command();
        if (rehearsals_.empty() || (rehearsals_.size() == 1 && one_in(2))) continue;
        rehearsals_.front().finish();
        rehearsals_.pop_front();
    }
    message_odds_ = 0;
    for (Nemesis* nemesis : nemeses_) {
        if (nemesis == nullptr) continue;
        nemesis->end();
        run_until([nemesis] { return nemesis->over(); }, 60 * second);
    }
    say("=== the faults are over");
}

void RemoteTrial::give_command() {
    const bool is_copying = with_role(Role::primary) != nullptr && with_role(Role::secondary) != nullptr &&
                            any().replica().running;
    if (!is_copying && !one_in(3)) return name_primary(any(), true);
    switch (below(13)) {
        case 0:
        case 1: return open_secondary();
        case 2: return lose_site(Role::primary);
        case 3:
        case 4:
        case 5: return rehearse();
        case 6:
        case 7: switch_roles(spread(second, 30 * second), true); return;
        case 8: return grow();
        case 9:
            if (RemoteSystem* const secondary = with_role(Role::secondary))
                secondary->enter().site.management.add_ballast(one_of({0, 0, 1}));
            return;
        case 10: return one_in(2) ? change_type() : name_primary(any(), true);
        case 11: return lose_site(Role::secondary);
        default:
            if (one_in(2)) return any().enter().site.management.drop_ballast();
            any().edit("stop", [](Replica& each) { each.running = false; });
    }
}

void RemoteTrial::open_secondary() {
    RemoteSystem* const secondary = with_role(Role::secondary);
    if (secondary == nullptr) return;
    secondary->other->enter().hosts.begin_chain(8);
    run_for(spread(100 * microsecond, 100 * millisecond));
    open_up(*secondary);
}

// A secondary is opened while the primary is gone, or as it comes back itself.
void RemoteTrial::lose_site(Role role) {
    RemoteSystem* const primary = with_role(Role::primary);
    if (primary == nullptr || primary->other->replica().role != Role::secondary) return;
    primary->enter().hosts.begin_chain(8);
    run_for(spread(100 * microsecond, 100 * millisecond));
    RemoteSystem& lost = (role == Role::primary ? primary : primary->other)->enter();
    say("=== the site loses power");
    for (Machine& machine : lost.site.machines) machine.crash(Machine::Remains::nothing);
    if (role == Role::primary) open_up(*primary->other);
    if (primary->other->replica().role == Role::idle) site_lost();
    for (Machine& machine : lost.enter().site.machines) machine.start_after(spread(millisecond, 2 * second));
    if (role == Role::secondary) open_up(lost);
}

void RemoteTrial::rehearse() {
    if (RemoteSystem* const secondary = with_role(Role::secondary)) rehearsals_.emplace_back(*secondary);
}

void RemoteTrial::name_primary(RemoteSystem& primary, bool may_be_cut_short) {
    const bool were_open = with_role(Role::secondary) == nullptr;
    primary.other->become_secondary();
    if (primary.other->replica().role != Role::secondary) return;
    if (may_be_cut_short && one_in(4)) return cut_short();
    const bool is_named = primary.open("become the primary", [](Draft& draft) {
        draft.set_role(set, Role::primary, 0);
        draft.edit_replicas(set, [](Replica& each) { each.running = true; });
    });
    if (is_named && were_open) reunited();
}

bool RemoteTrial::switch_roles(Nanos patience, bool may_be_cut_short) {
    RemoteSystem* const old = with_role(Role::primary);
    if (old == nullptr || old->other->replica().role != Role::secondary) return false;
    old->edit("yield", [](Replica& each) { each.yielding = true; });
    if (run_until([old] { return old->is_level(); }, patience)) {
        for (const Nanos deadline = now() + patience; now() < deadline; run_for(100 * millisecond)) {
            old->become_secondary();
            if (old->replica().role == Role::secondary) break;
        }
    }
    if (old->replica().role == Role::primary) {
        old->edit("give up the switch", [](Replica& each) { each.yielding = false; });
        return false;
    }
    if (may_be_cut_short && one_in(6)) {
        cut_short();
        return false;
    }
    // It must have every write that has been acknowledged up to now.
    const bool is_done = old->other->open(
        "become the primary", [](Draft& draft) { draft.set_role(set, Role::primary, 0); }, moment());
    if (is_done) switched();
    return is_done;
}

void RemoteTrial::grow() {
    RemoteSystem* const secondary = with_role(Role::secondary);
    if (secondary == nullptr) return;
    const uint32_t member = below(secondary->vdisks.size());
    const uint32_t sectors =
        std::min<uint32_t>(secondary->hosts.sizes[member] + 8 * spread(1, 128), Timeline::max_sectors);
    for (RemoteSystem* system : {secondary, secondary->other}) {
        for (int tries = 0; !system->grow(member, sectors); run_for(between(0, second)))
            if (++tries == 8) return;
        if (one_in(6)) return;
    }
}

void RemoteTrial::change_type() {
    retyped();
    const uint32_t seconds = any().replica().cycle_seconds == 0 ? draw_cycle_seconds() : 0;
    for (RemoteSystem* system : systems_)
        system->edit("change the type", [seconds](Replica& each) { each.cycle_seconds = seconds; });
}

void RemoteTrial::rearrange(RemoteSystem& system) {
    const uint64_t replicated = system.vdisks[below(system.vdisks.size())];
    const vdisk::Plan plan = system.catalog().plan(
        one_in(3) ? system.catalog().plan(replicated).replica.change_vdisk : replicated);
    const uint64_t successor = one_in(3) ? system.create_like(replicated) : 0;
    const bool is_done = system.tie("rearrange", [&](Draft& draft) {
        if (successor != 0) return draft.set_change_vdisk(replicated, successor, true);
        const vdisk::CopyPlan& copy = plan.copies[0];
        draft.migrate(plan.serial, copy.id,
                      {.pool = system.site.plan.pool_of(copy.pool + 1), .thin = copy.placement.thin});
    });
    if (is_done) rearranged();
}

// Gives both sides room, one size and a role, and returns the primary.
RemoteSystem& RemoteTrial::settle() {
    for (Rehearsal& rehearsal : rehearsals_) rehearsal.finish();
    RemoteSystem* primary = with_role(Role::primary);
    if (primary == nullptr) primary = &any();
    if (primary->replica().role == Role::secondary && !primary->replica().consistent)
        primary = primary->other;
    for (const Nanos deadline = now() + 120 * second;; run_for(between(0, second))) {
        // An update that was cut short must be undone first.
        if (primary->replica().role == Role::secondary && primary->any_replica(&Replica::frozen))
            open_up(*primary);
        // So must one that cannot end until the secondary has grown.
        if (primary->other->hosts.sizes != primary->hosts.sizes && primary->other->replica().frozen)
            open_up(*primary->other);
        name_primary(*primary, false);
        bool is_done =
            primary->replica().role == Role::primary && primary->other->replica().role == Role::secondary;
        for (RemoteSystem* system : systems_) {
            system->enter().site.storage_admin.clear_the_way();
            for (const auto& [serial, flash] : std::map(system->catalog().flashes()))
                if (!flash.controlled) system->enter().site.admin.remove(flash.target, true);
            for (uint32_t member = 0; member < system->vdisks.size(); ++member)
                is_done &= system->grow(member, system->other->hosts.sizes[member]);
        }
        if (is_done) return *primary;
        if (now() > deadline)
            fail("no progress: the copy cannot be started again{}{}", primary->describe(),
                 primary->other->describe());
    }
}

void RemoteTrial::check_equal(RemoteSystem& primary) {
    RemoteSystem& secondary = *primary.other;
    primary.silence_hosts();
    primary.trial.await_rest();
    const Nanos quiet_since = moment();
    primary.await("the secondary does not catch up", [&] { return primary.reported > quiet_since; });
    secondary.enter().trial.await_rest();
    const Image far = *secondary.hosts.read(secondary.vdisks);
    const Image near = *primary.enter().hosts.read(primary.vdisks);
    if (const std::string why = primary.timeline.contradict(near, {moment()}); !why.empty())
        fail("stale data: in the primary, {}", why);
    for (size_t member = 0; member < near.size(); ++member)
        if (const auto [own, other] = std::ranges::mismatch(near[member], far[member]);
            own != near[member].end())
            fail(
                "sides differ: sector {} of member {} is {:016x} in the primary, and {:016x} in the "
                "secondary",
                own - near[member].begin(), member, *own, *other);
    (primary.replica().cycle_seconds == 0 ? equal_in_step : equal_by_cycles)();
    primary.hosts.mode = RemoteHosts::Mode::writing;
}

void RemoteTrial::unreplicate(RemoteSystem& system) {
    if (system.replica().role == Role::secondary && system.replica().frozen) removed_amid_update();
    const bool is_removed = system.open("remove the relationship", [&system](Draft& draft) {
        for (const uint64_t vdisk : system.vdisks) draft.unreplicate(vdisk);
    });
    if (!is_removed) fail("no progress: a relationship cannot be removed{}", system.describe());
}

void RemoteTrial::finish() {
    RemoteSystem& primary = settle();
    check_equal(primary);
    if (one_in(2)) {
        run_for(between(0, second));
        if (!switch_roles(60 * second, false))
            fail("no progress: a healthy copy does not switch{}{}", primary.describe(),
                 primary.other->describe());
        run_for(between(0, second));
        check_equal(*primary.other);
    }
    await_a_moment();
    RemoteSystem& first = any();
    unreplicate(first);
    unreplicate(*first.other);
    for (RemoteSystem* system : systems_) {
        system->await("a relationship does not go", [system] {
            return !system->any_replica([](const Replica& each) { return static_cast<bool>(each); });
        });
        system->silence_hosts();
        const Image image = *system->hosts.read(system->vdisks);
        if (const std::string why = system->timeline.contradict(image, {moment()}); !why.empty())
            fail("stale data: after the relationship, {}", why);
    }
    for (RemoteSystem* system : systems_) {
        system->enter().site.hosts.quiet = true;
        system->trial.await_work();
        system->trial.check_leaks();
    }
}

}  // namespace

void remote_copy_under_faults(const std::string& folder) {
    const uint32_t members = one_of({2, 2, 3});
    const uint64_t sectors = one_of({512, 1024, 2048}) + one_of({0, 0, 8, 72});
    RemoteSystem& first = make_system(1, members, sectors, folder);
    RemoteTrial& trial = *new RemoteTrial(first, make_system(2, members, sectors, folder));
    trial.run_faults();
    trial.finish();
}

}  // namespace svc::sim
