#include "tests/sim/plan.h"

#include "cache/cache_memory.h"
#include "core/link.h"
#include "tests/sim/world.h"

namespace svc::sim {

Plan Plan::draw() {
    Plan plan;
    plan.lease = one_of({300 * millisecond, second, 2 * second});
    plan.mixed_leases = plan.lease >= second && one_in(4);
    plan.ups = one_in(4);
    for (const uint32_t place : {0, 1}) {
        plan.cache_bytes[place] = cache::CacheMemory::min_pair_bytes + one_of({0, 0, 1 << 20, 8 << 20});
        // The protocol allows for rates that differ by 6%.
        plan.drift[place] = one_in(2) ? between(-100, 100) : between(-29'000, 29'000);
    }
    plan.sloth = spread(2 * microsecond, 500 * microsecond);

    plan.disks = one_of({Disks::scsi, Disks::scsi, Disks::scsi, Disks::scsi_without_abort, Disks::files});
    plan.keeps_ports = plan.disks != Disks::files && one_in(3);
    plan.mdisks = one_of({1, 1, 2, 3});
    plan.pools = plan.mdisks > 1 && one_in(2) ? 2 : 1;
    plan.cables = plan.disks == Disks::files ? 1 : one_of({1, 2});
    plan.extent_sectors = one_of({512, 2048});
    plan.heavy = one_in(12);
    plan.vdisks = plan.pools + below(3);
    plan.vdisk_sectors = plan.heavy ? 6144 : one_of({256, 1024, 2048});
    const Nanos patience = one_of({second, 3 * second});
    plan.timeouts = {.io = patience, .no_path = 3 * patience, .probe = 2 * second};

    // A slow array leaves pages dirty for a join to send.
    plan.array_delay =
        spread(50 * microsecond, plan.disks == Disks::files ? 10 * millisecond : 80 * millisecond);
    plan.link_delay = spread(10 * microsecond, 5 * millisecond);
    plan.etcd_delay = spread(500 * microsecond, 20 * millisecond);
    plan.configuration_delay = spread(millisecond, 3 * second);
    plan.store_delay = spread(100 * microsecond, 20 * millisecond);
    plan.host_delay = spread(10 * microsecond, 2 * millisecond);
    plan.link_room = Link::max_data_bytes * one_of({1, 2, 16});
    plan.reservations = one_in(2);
    return plan;
}

Plan Plan::draw_layered() {
    Plan plan = draw();
    plan.layered = true;
    plan.single = one_in(3);
    plan.pools = one_of({1, 2, 2, 2});
    plan.mdisks = plan.pools * one_of({1, 2});
    plan.vast = one_in(16);
    plan.images = plan.vast ? 0 : one_of({0, 0, 1, 2});
    plan.extent_sectors = one_of({512, 512, 1024});
    plan.heavy = !plan.vast && one_in(24);
    plan.vdisks = between(2, 5);
    plan.vdisk_sectors = plan.vast    ? 200'000
                         : plan.heavy ? 4096
                                      : one_of({512, 1024, 2048}) + one_of({0, 0, 8, 72});
    plan.thin_odds = plan.vast ? 1 : one_of({0, 1, 2, 2, 4});
    plan.free_extents = one_of({1, 3, 8, 24, 64, 64});
    plan.array_delay = std::min(plan.array_delay, spread(millisecond, 40 * millisecond));
    plan.configuration_delay = std::min(plan.configuration_delay, spread(10 * millisecond, 3 * second));
    plan.reservations = one_in(8);
    return plan;
}

std::string Plan::describe() const {
    constexpr std::array kinds{"SCSI disks", "SCSI disks without PREEMPT AND ABORT", "files"};
    return fmt::format(
        "{}lease {} ms, ups {}, caches of {} and {} MiB, drifts {} and {} ppm, {} {}{} in {} pools, {} "
        "cables, "
        "I/O timeout {} s; delays in us: array {}, link {}, etcd {}, configuration {}, store {}, host {}",
        single ? "one node, " : "", lease / millisecond, ups, cache_bytes[0] >> 20, cache_bytes[1] >> 20,
        drift[0], drift[1], mdisks, kinds[static_cast<size_t>(disks)], keeps_ports ? " by fixed ports" : "",
        pools, cables, timeouts.io / second, array_delay / microsecond, link_delay / microsecond,
        etcd_delay / microsecond, configuration_delay / microsecond, store_delay / microsecond,
        host_delay / microsecond);
}

}  // namespace svc::sim
