#include "tests/sim/scripts.h"

#include "tests/sim/layer_scripts.h"
#include "tests/sim/node.h"
#include "tests/sim/remote_trial.h"
#include "tests/sim/trial.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;
using Remains = Machine::Remains;
using group::partner_of;

// Host 0's.
uint32_t path_to(uint32_t node) { return place_of(node); }
uint32_t owner_of_first(const Site& site) { return site.etcd.configuration().at(1).preferred_node; }

Trial& begin(const std::string& folder, Plan plan = Plan::draw()) {
    plan.reservations = true;
    plan.mixed_leases = false;
    Trial& trial = *new Trial(plan, folder);
    for (const uint32_t node : {1, 2}) trial.site.hosts.insist(path_to(node), {Kind::read, 1, 0, 8});
    return trial;
}

template <Plan (*draw)()>
void random_faults(const std::string& folder) {
    Trial& trial = *new Trial(draw(), folder);
    trial.run_faults();
    trial.finish();
}

// The takeover waited for the forwarded command, and that for its state to be published after the takeover.
void forwarder_dies_during_a_save(const std::string& folder) {
    Trial& trial = begin(folder);
    Site& site = trial.site;
    const uint32_t owner = owner_of_first(site);
    site.healthy = false;
    site.hosts.send(path_to(partner_of(owner)), {Kind::register_key, 1});
    ASSERT(run_until([&] { return !site.machine(owner).states.empty(); }, second));
    site.machine(partner_of(owner)).retire();
    site.machine(partner_of(owner)).crash(Remains::nothing);
    trial.finish();
}

// Each node is stopped and started in turn, under load. No command to the one that stays may fail.
void rolling_restart(const std::string& folder) {
    Trial& trial = begin(folder);
    Site& site = trial.site;
    for (const uint32_t node : {1, 2}) {
        Machine& machine = site.machine(node);
        site.excused_node = node;
        site.hosts.burst(60, 200 * millisecond);
        run_for(between(0, 100 * millisecond));
        machine.stop([] {});
        ASSERT(run_until([&] { return !machine.up(); }, 60 * second));
        if (site.etcd.record().find(node) != nullptr) fail("node {} has stopped, and is still listed", node);
        site.hosts.burst(60, second);
        machine.start();
        run_for(second);
        trial.await_rest();
    }
    trial.finish();
}

// A command that the survivor holds is served, and not failed, soon after the lease has run out.
void failover_in_time(const std::string& folder) {
    Plan plan = Plan::draw();
    plan.array_delay = std::min(plan.array_delay, millisecond);
    plan.configuration_delay = millisecond;
    Trial& trial = begin(folder, plan);
    Site& site = trial.site;
    const uint32_t owner = owner_of_first(site);
    site.hosts.burst(20, 10 * millisecond);
    run_for(between(0, plan.lease));
    site.healthy = false;
    site.hosts.quiet = true;
    const Nanos failed_at = now();
    if (one_in(2))
        site.machine(owner).node->process.freeze(3 * plan.lease + second);
    else
        site.machine(owner).crash(one_of({Remains::memory, Remains::nothing}));
    site.hosts.insist(path_to(partner_of(owner)), {Kind::read, 1, 0, 8});
    if (now() - failed_at > plan.lease * 3 / 2 + second)
        fail("the failover took {} ms", (now() - failed_at) / millisecond);
    site.machine(owner).start();
    trial.finish();
}

// The owner's writes are stuck in its cables until the survivor has written newer data.
void writes_outlive_their_node(const std::string& folder) {
    Plan plan = Plan::draw();
    if (plan.disks == Plan::Disks::files) plan.disks = Plan::Disks::scsi;
    Trial& trial = begin(folder, plan);
    Site& site = trial.site;
    const uint32_t owner = owner_of_first(site);
    const auto set_cables = [&](Cable::State state) {
        for (uint32_t cable = 0; cable < plan.cables; ++cable) site.array.set_cable(owner, cable, state);
    };
    site.healthy = false;
    site.hosts.insist(path_to(owner), {Kind::write, 1, 0, 8});
    set_cables(Cable::State::stalled);
    run_for(3 * second / 2);
    site.machine(owner).crash(Remains::nothing);
    site.hosts.insist(path_to(partner_of(owner)), {Kind::write, 1, 0, 8});
    set_cables(Cable::State::up);
    site.machine(owner).start();
    trial.finish();
}

// A new login had replaced the old key of its port, but was not yet in use, so the fence passed that port
// over.
void restart_by_the_same_ports(const std::string& folder) {
    Plan plan = Plan::draw();
    plan.disks = Plan::Disks::scsi;
    plan.keeps_ports = true;
    plan.cables = 2;
    Trial& trial = begin(folder, plan);
    Site& site = trial.site;
    const uint32_t owner = owner_of_first(site);
    site.healthy = false;
    site.hosts.insist(path_to(owner), {Kind::write_fua, 1, 0, 128});
    site.array.lag_odds = 1;
    for (uint32_t sector = 0; sector < 128; sector += 32)
        site.hosts.send(path_to(owner), {Kind::write_fua, 1, sector, 8});
    run_for(plan.lease / 4);
    site.array.lag_odds = 0;
    for (Machine& machine : site.machines) machine.crash(Remains::memory);
    site.machine(owner).start();
    site.hosts.insist(path_to(owner), {Kind::write_fua, 1, 0, 128});
    run_for(8 * plan.lease);
    site.machine(partner_of(owner)).start();
    trial.finish();
}

constexpr std::array all{Script{"random", random_faults<Plan::draw>},
                         Script{"layers", random_faults<Plan::draw_layered>},
                         Script{"remote", remote_copy_under_faults},
                         Script{"forwarder_dies_during_a_save", forwarder_dies_during_a_save},
                         Script{"restart_by_the_same_ports", restart_by_the_same_ports},
                         Script{"rolling_restart", rolling_restart},
                         Script{"failover_in_time", failover_in_time},
                         Script{"writes_outlive_their_node", writes_outlive_their_node},
                         Script{"mirror_loses_an_array", mirror_loses_an_array},
                         Script{"pool_fills_up", pool_fills_up}};

}  // namespace

std::span<const Script> scripts() { return all; }

}  // namespace svc::sim
