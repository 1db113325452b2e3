#include "tests/sim/trial.h"

#include "tests/sim/nemesis.h"
#include "tests/sim/node.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;

// Once faults have stopped. A write that the array holds, and a path that has flapped, take up most of it.
constexpr Nanos patience = 60 * second;
constexpr Nanos glance = 50 * millisecond;

const Counter gone_for_good("faults", "node gone for good");

}  // namespace

Trial::Trial(const Plan& plan, const std::string& folder) : site(plan, folder) {
    for (Machine& machine : site.machines) machine.start_after(spread(microsecond, 200 * millisecond));
    await_rest();
    run_for(100 * millisecond);  // For the hosts' logins.
    // One node's fence may have cost the other its paths.
    await("the mdisks do not come online", [this] {
        for (const Machine& machine : site.machines)
            for (uint64_t serial = 1; serial <= site.plan.mdisks; ++serial)
                if (!machine.node->registry->mdisk(serial).multipath.ready()) return false;
        return true;
    });
    await_rest();
    for (const Machine& machine : site.machines) pools_[place_of(machine.id)] = measure_pools(*machine.node);
    site.healthy = true;
}

void Trial::await(const char* what, const std::function<bool()>& condition) {
    for (const Nanos deadline = now() + patience; !condition(); run_for(glance))
        if (now() > deadline) fail("no progress: {}{}", what, site.describe());
}

void Trial::await_rest() {
    await("the group does not come to rest", [this] {
        site.admin.recover_vdisks();
        for (const Machine& machine : site.machines)
            if (machine.retired()) site.admin.abandon(machine.id);
        return site.at_rest();
    });
}

void Trial::run_faults() {
    // It is kept, as its last faults may still be pending.
    Nemesis& nemesis = *new Nemesis(site);
    run_for(nemesis.begin());
    nemesis.end();
    if (one_in(6)) lose_a_node();
    run_until([&nemesis] { return nemesis.over(); }, patience);
    say("=== the faults are over");
}

void Trial::lose_a_node() {
    Machine& machine = site.machines[below(2)];
    say("=== node {} is gone for good", machine.id);
    gone_for_good();
    site.healthy = false;
    machine.retire();
    machine.crash(Machine::Remains::nothing);
    machine.lose_memory();
}

void Trial::finish() {
    site.hosts.quiet = true;
    await_rest();
    check_service();
    await("the caches do not drain", [this] {
        return site.at_rest() && std::ranges::all_of(site.machines, [](const Machine& machine) {
                   return !machine.up() ||
                          (machine.node->cache->dirty_pages() + machine.node->cache->busy_pages() == 0);
               });
    });
    for (const auto& [serial, vdisk] : site.etcd.configuration()) check_back_end(site, vdisk);
    check_pools();
}

void Trial::check_service() {
    std::vector<uint32_t> paths;
    for (uint32_t path = 0; path < HostCommand::paths; ++path)
        if (!site.machines[path % 2].retired()) paths.push_back(path);
    const auto any_path = [&paths] { return paths[below(paths.size())]; };
    for (const auto& entry : site.etcd.configuration()) {
        const uint64_t serial = entry.first;
        const auto sectors = static_cast<uint32_t>(entry.second.placement.sectors);
        for_each_written_range(site.oracle.of(serial).sectors, sectors, [&](uint32_t first, uint32_t count) {
            site.hosts.insist(any_path(), {Kind::read, serial, first, count});
        });
        if (site.plan.reservations)
            for (const Kind kind : {Kind::read_keys, Kind::read_reservation, Kind::register_key})
                site.hosts.insist(any_path(), {kind, serial});
        for (const uint32_t path : {paths[0], paths[1]})
            site.hosts.insist(path, {Kind::write, serial, sectors - 8, 8});
    }
}

void Trial::check_pools() {
    // A node alone has the whole of its cache, so there is nothing to compare with.
    if (site.machines[0].retired() || site.machines[1].retired()) return;
    std::string shortage;
    const auto all_full = [&] {
        shortage.clear();
        if (!site.at_rest()) return false;
        for (const Machine& machine : site.machines)
            for (const auto& [name, free] : measure_pools(*machine.node))
                if (const int64_t full = pools_[place_of(machine.id)].at(name); free != full)
                    shortage =
                        fmt::format("of {}, node {} has {} free, and had {}", name, machine.id, free, full);
        return shortage.empty();
    };
    // The last messages may still be on their way.
    for (int tries = 0; !all_full(); ++tries) {
        if (tries == 10) fail("leak: {}{}", shortage, site.describe());
        run_for(second);
    }
}

}  // namespace svc::sim
