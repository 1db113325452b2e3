#include "tests/sim/layer_scripts.h"

#include "tests/sim/trial.h"

namespace svc::sim {
namespace {

using Kind = Order::Kind;
using Result = HostCommand::Result;

constexpr uint32_t vdisk_sectors = 8192;
constexpr uint32_t stride_sectors = 512;  // A mirror's region, and the largest grain.

Trial& begin(const std::string& folder, uint64_t free_extents) {
    Plan plan = Plan::draw_layered();
    plan.vast = plan.heavy = plan.reservations = false;
    plan.pools = plan.mdisks = plan.vdisks = 2;
    plan.vdisk_sectors = stride_sectors;
    plan.thin_odds = 0;
    plan.free_extents = free_extents;
    if (plan.disks == Plan::Disks::files) plan.disks = Plan::Disks::scsi;
    return *new Trial(plan, folder);
}

uint64_t create(Trial& trial, const std::vector<vdisk::CopyRequest>& copies) {
    const uint64_t vdisk = trial.site.storage_admin.create(vdisk_sectors, copies);
    ASSERT(vdisk != 0);
    trial.await_rest();
    return vdisk;
}

// It is sent again only after an attention, or while space is on its way.
Result attempt(Trial& trial, const Order& order) {
    while (true) {
        const HostCommand* const command = trial.site.hosts.send(trial.any_path(), order);
        if (command == nullptr ||
            !run_until([command] { return command->result != Result::pending; }, 60 * second))
            fail("no progress: vdisk {} does not answer{}", order.vdisk, trial.site.describe());
        if (command->result != Result::attention && command->result != Result::space_pending)
            return command->result;
    }
}

void require(Trial& trial, const Order& order) {
    if (attempt(trial, order) != Result::good)
        fail("needless error: a command for sector {} of vdisk {} failed", order.first, order.vdisk);
}

}  // namespace

void mirror_loses_an_array(const std::string& folder) {
    Trial& trial = begin(folder, 64);
    Site& site = trial.site;
    const vdisk::Thin thin{.grain_sectors = one_of({0U, 64U}), .autoexpand = true};
    const uint64_t vdisk = create(trial, {{.pool = 1}, {.pool = 2, .thin = thin}});
    for (uint32_t first = 0; first < vdisk_sectors; first += stride_sectors)
        require(trial, {Kind::write_fua, vdisk, first, stride_sectors});
    site.healthy = false;

    for (const uint64_t pool : {1, 2}) {
        run_for(30 * second);  // For the log to be cleared.
        site.array.set_absent(pool, true);
        require(trial, {Kind::write_fua, vdisk, static_cast<uint32_t>(below(vdisk_sectors - 8)), 8});
        if (!site.plan.single && one_in(2)) site.admin.change_preferred_node();
        run_for(between(0, 20 * second));
        for (uint32_t first = 0; first < vdisk_sectors; first += stride_sectors)
            require(trial, {Kind::read, vdisk, first, 64});

        const uint64_t written = site.array.disk(pool).sectors_written;
        site.array.set_absent(pool, false);
        run_for(10 * second);
        trial.await_work();
        if (const uint64_t copied = site.array.disk(pool).sectors_written - written;
            copied > 3 * stride_sectors)
            fail("needless copying: {} sectors were written to make up for 8", copied);
    }
    trial.finish();
}

void pool_fills_up(const std::string& folder) {
    Trial& trial = begin(folder, 3);
    const uint64_t vdisk =
        create(trial, {{.pool = 1, .thin = {.grain_sectors = one_of({64U, 256U}), .autoexpand = true}}});
    const auto write_at = [vdisk](uint32_t first) { return Order{Kind::write, vdisk, first, 256}; };
    uint32_t end = 0;
    Result result = Result::good;
    while ((result = attempt(trial, write_at(end))) == Result::good) end += 256;
    if (result != Result::no_space || end == 0) fail("a full pool did not say so, at sector {}", end);

    for (const Kind kind : {Kind::read, Kind::write, Kind::write_fua, Kind::write_atomic})
        require(trial, {kind, vdisk, 0, 256});
    require(trial, {Kind::write_zeros, vdisk, vdisk_sectors - 256, 256});
    require(trial, {Kind::flush, vdisk});
    require(trial, {Kind::unmap, vdisk, 0, 256});
    require(trial, write_at(end));
    trial.site.management.drop_ballast();
    run_for(trial.site.plan.configuration_delay + 2 * second);
    while ((end += 256) < vdisk_sectors) require(trial, write_at(end));
    trial.finish();
}

}  // namespace svc::sim
