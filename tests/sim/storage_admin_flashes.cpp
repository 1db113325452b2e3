// StorageAdmin: FlashCopy.
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

using vdisk::Draft;
using vdisk::FlashPlan;

std::vector<uint64_t> group_of(const vdisk::Catalog& catalog, uint64_t map) {
    if (catalog.flash(map).group == 0) return {map};
    std::vector<uint64_t> maps;
    for (const FlashPlan* flash : catalog.flashes_in(catalog.flash(map).group)) maps.push_back(flash->serial);
    return maps;
}

bool any(const vdisk::Plan& /*plan*/) { return true; }

}  // namespace

uint64_t StorageAdmin::add_flash(FlashPlan flash) {
    if (flash.target == 0) return 0;
    flash.serial = management_.new_serial();
    const bool added =
        management_.change(fmt::format("map vdisk {} onto {}", flash.source, flash.target),
                           [&](Draft& draft, Configuration& vdisks) {
                               draft.add_flash(flash);
                               for (const uint64_t vdisk : draft.catalog().family_of(flash.source))
                                   vdisks.at(vdisk).preferred_node = vdisks.at(flash.source).preferred_node;
                           });
    return added ? flash.serial : 0;
}

bool StorageAdmin::start(uint64_t map, bool restore) {
    return management_.change(fmt::format("start mapping {}", map), [=](Draft& draft, Configuration&) {
        const std::vector<uint64_t> maps = group_of(draft.catalog(), map);
        for (const uint64_t each : maps)
            if (!draft.catalog().flash(each).prepared) draft.prepare(each, restore);
        draft.start(maps, restore, now() / second);
    });
}

void StorageAdmin::start_soon(uint64_t map, bool restore) {
    if (map == 0) return;
    if (one_in(2)) {
        start(map, restore);
        return;
    }
    management_.change(fmt::format("prepare mapping {}", map), [=](Draft& draft, Configuration&) {
        for (const uint64_t each : group_of(draft.catalog(), map)) draft.prepare(each, restore);
    });
    after(spread(millisecond, second), [=, this] {
        if (ended_ || !management_.catalog().flashes().contains(map)) return;
        site_.hosts.burst(16, site_.plan.configuration_delay + 4 * site_.plan.array_delay);
        start(map, restore);
    });
}

FlashPlan StorageAdmin::draw_flash(uint64_t source, uint64_t target) const {
    const bool incremental = one_in(3);
    return {.source = source,
            .target = target,
            .grain_sectors = one_of({0U, 0U, 0U, 0U, 128U, 128U, 512U}),
            .rate = site_.plan.vast            ? one_of({0U, vdisk::max_rate})
                    : incremental || one_in(2) ? draw_rate()
                                               : 0,
            .incremental = incremental,
            .autodelete = !incremental && one_in(6)};
}

uint64_t StorageAdmin::pick_target(uint64_t source) {
    const uint64_t sectors = management_.catalog().plan(source).sectors;
    const auto fits = [&](const vdisk::Plan& plan) {
        return plan.serial != source && plan.sectors == sectors &&
               management_.catalog().link_onto(plan.serial) == nullptr;
    };
    const vdisk::Plan& plan = pick_vdisk(fits);
    const uint64_t made = fits(plan) && !one_in(4) ? 0 : create(sectors);
    return made != 0 ? made : plan.serial;
}

void StorageAdmin::copy_once() {
    const uint64_t source = pick_vdisk(any).serial;
    start_soon(add_flash(draw_flash(source, pick_target(source))), false);
}

// A fan of targets, or a cascade.
void StorageAdmin::copy_many() {
    const FlashPlan* const link = pick_flash(&FlashPlan::is_link);
    if (link == nullptr) return copy_once();
    const uint64_t source = one_in(2) ? link->source : link->target;
    start_soon(add_flash(draw_flash(source, pick_target(source))), false);
}

void StorageAdmin::copy_group() {
    const uint64_t group = management_.new_serial();
    uint64_t last = 0;
    for (int64_t maps = between(2, 3); maps > 0; --maps) {
        const uint64_t source = pick_vdisk([this](const vdisk::Plan& plan) {
                                    return management_.catalog().flashes_onto(plan.serial).empty();
                                }).serial;
        FlashPlan flash = draw_flash(source, pick_target(source));
        flash.group = group;
        if (const uint64_t map = add_flash(flash)) last = map;
    }
    start_soon(last, false);
}

void StorageAdmin::restore() {
    const FlashPlan* const link = pick_flash(&FlashPlan::is_link);
    if (link == nullptr) return copy_once();
    start_soon(add_flash(draw_flash(link->target, link->source)), true);
}

void StorageAdmin::start_again() {
    const FlashPlan* const flash = pick_flash(std::not_fn(&FlashPlan::is_link));
    flash == nullptr ? copy_once() : start_soon(flash->serial, one_in(2));
}

void StorageAdmin::stop_flash() {
    change_flash("stop", pick_flash(&FlashPlan::is_link), [](Draft& draft, const FlashPlan& flash) {
        for (const uint64_t map : group_of(draft.catalog(), flash.serial)) draft.stop(map);
    });
}

void StorageAdmin::change_flash_rate() {
    change_flash("change the rate of", pick_flash(&FlashPlan::is_link),
                 [](Draft& draft, const FlashPlan& flash) {
                     draft.edit_flash(flash.serial, [](FlashPlan& edited) { edited.rate = draw_rate(); });
                 });
}

void StorageAdmin::remove_flash() {
    change_flash("remove", pick_flash(std::not_fn(&FlashPlan::is_link)),
                 [](Draft& draft, const FlashPlan& flash) { draft.remove_flash(flash.serial, !one_in(4)); });
}

}  // namespace svc::sim
