#include "tests/sim/trial.h"

#include "tests/sim/bare_vdisk.h"
#include "tests/sim/nemesis.h"
#include "tests/sim/node.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;

// Once faults have stopped. A write that the array holds, and a path that has flapped, take up most of it.
constexpr Nanos patience = 60 * second;
constexpr Nanos glance = 50 * millisecond;

const Counter gone_for_good("faults", "node gone for good");
const Counter unmapped_all("layers", "a thin vdisk was unmapped, and used nothing");

}  // namespace

Trial::Trial(const Plan& plan, const std::string& folder) : site(plan, folder) {
    for (Machine& machine : site.machines) machine.start_after(spread(microsecond, 200 * millisecond));
    await_rest();
    run_for(100 * millisecond);  // For the hosts' logins.
    // One node's fence may have cost the other its paths.
    await("the mdisks do not come online", [this] {
        for (const Machine& machine : site.machines)
            for (uint64_t serial = 1; serial <= site.array.disks(); ++serial)
                if (machine.up() && !machine.node->registry->mdisk(serial).multipath.ready()) return false;
        return true;
    });
    await_rest();
    for (const Machine& machine : site.machines)
        if (machine.up()) pools_[place_of(machine.id)] = measure_pools(*machine.node);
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
    if (one_in(6) && !site.plan.single) lose_a_node();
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
    // Before any space is added, as no acknowledged write may need that.
    await_drain();
    if (site.plan.layered) {
        site.storage_admin.clear_the_way();
        await_work();
        check_service();
        await_drain();
        await_work();
    }
    for (const auto& [serial, vdisk] : Configuration(site.etcd.configuration())) {
        if (site.management.is_incomplete(serial)) continue;
        check_back_end(site, serial);
        if (site.management.catalog().flashes_at(serial).empty()) check_unmapping(vdisk.plan);
    }
    check_leaks();
}

void Trial::check_leaks() {
    await_drain();
    check_pools();
    if (site.plan.layered) remove_all();
}

void Trial::await_drain() {
    await("the caches do not drain", [this] {
        return site.at_rest() && std::ranges::all_of(site.machines, [](const Machine& machine) {
                   return !machine.up() ||
                          (machine.node->cache->dirty_pages() + machine.node->cache->busy_pages() == 0);
               });
    });
}

void Trial::await_work() {
    for (const Nanos deadline = now() + patience;; run_for(glance)) {
        const std::string work = site.storage_admin.unfinished();
        if (work.empty() && site.at_rest()) return;
        if (now() > deadline) fail("no progress: work does not end: {}{}", work, site.describe());
    }
}

uint32_t Trial::any_path() const {
    const uint32_t path = below(HostCommand::paths);
    return site.machines[path % 2].retired() ? path ^ 1 : path;
}

void Trial::check_service() {
    for (const auto& entry : Configuration(site.etcd.configuration())) {
        const uint64_t serial = entry.first;
        const auto sectors = static_cast<uint32_t>(entry.second.plan.sectors);
        site.oracle.for_each_written_range(sectors, [&](uint32_t first, uint32_t count) {
            site.hosts.insist(any_path(), {Kind::read, serial, first, count});
        });
        if (site.plan.reservations)
            for (const Kind kind : {Kind::read_keys, Kind::read_reservation, Kind::register_key})
                site.hosts.insist(any_path(), {kind, serial});
        for (const Machine& machine : site.machines)
            if (!machine.retired())
                site.hosts.insist(place_of(machine.id), {Kind::write, serial, sectors - 8, 8});
    }
}

// A grain that is left has leaked.
void Trial::check_unmapping(const vdisk::Plan& plan) {
    constexpr uint32_t largest_grain_sectors = 512;
    if (plan.copies.size() > 1 || !plan.copies[0].placement.thin || site.plan.reservations) return;
    std::set<uint32_t> grains;
    site.oracle.for_each_written_range(plan.sectors, [&](uint32_t first, uint32_t) {
        grains.insert(first - first % largest_grain_sectors);
    });
    for (const uint32_t first : grains) {
        const uint32_t count = std::min<uint32_t>(largest_grain_sectors, plan.sectors - first);
        site.hosts.insist(any_path(), {Kind::unmap, plan.serial, first, count});
        if (!site.hosts.insist(any_path(), {Kind::lba_status, plan.serial, first, count}).deallocated)
            fail("leak: vdisk {} still maps sectors from {}, after an UNMAP", plan.serial, first);
    }
    await("an unmapped vdisk still uses space", [&] {
        return site.at_rest() &&
               site.owner_of(plan.serial).estate.facts(plan.serial).copies.at(0).used_sectors == 0;
    });
    unmapped_all();
}

// Each change checks that all the space that no plan holds is free.
void Trial::remove_all() {
    await("the vdisks cannot be removed", [this] {
        for (const auto& [serial, record] : Configuration(site.etcd.configuration()))
            if (record.fate == VdiskRecord::Fate::stays) site.admin.remove(serial, true);
        return site.management.catalog().plans().empty() && site.at_rest();
    });
    if (!site.management.catalog().flashes().empty()) fail("leak: a mapping has outlasted its vdisks");
}

void Trial::check_pools() {
    // A node alone has the whole of its cache, so there is nothing to compare with.
    if (!site.plan.single && (site.machines[0].retired() || site.machines[1].retired())) return;
    std::string shortage;
    const auto all_full = [&] {
        shortage.clear();
        if (!site.at_rest()) return false;
        for (const Machine& machine : site.machines)
            for (const auto& [name, free] : machine.up() ? measure_pools(*machine.node) : Pools())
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
