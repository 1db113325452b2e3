// FlashCopy mappings, and the trees that they form while they run.
#include <algorithm>

#include "vdisk/bitmap_layout.h"
#include "vdisk/draft.h"

namespace svc::vdisk {
namespace {

// Whether mappings lead from one vdisk to the other, by way of some third.
bool leads_round(const Catalog& catalog, uint64_t from, uint64_t to) {
    std::set<uint64_t> seen{from};
    for (std::vector<uint64_t> pending{from}; !pending.empty();) {
        const uint64_t vdisk = pending.back();
        pending.pop_back();
        for (const FlashPlan* flash : catalog.flashes_at(vdisk)) {
            if (flash->source != vdisk) continue;
            if (flash->target == to && vdisk != from) return true;
            if (flash->target != to && seen.insert(flash->target).second) pending.push_back(flash->target);
        }
    }
    return false;
}

}  // namespace

void Draft::check_pair(const FlashPlan& flash) const {
    const Plan& source = live_plan(flash.source);
    const Plan& target = live_plan(flash.target);
    if (flash.source == flash.target)
        throw Objection(same_vdisk, "the source and the target are the same vdisk; name two");
    if (source.sectors != target.sectors)
        throw Objection(sizes_differ, "the source has {} bytes and the target {}; they must be the same size",
                        source.sectors * sector_bytes, target.sectors * sector_bytes);
    if (source.block_bytes != target.block_bytes)
        throw Objection(sizes_differ,
                        "the source has blocks of {} bytes and the target of {}; they must be alike",
                        source.block_bytes, target.block_bytes);
    for (const Plan* plan : {&source, &target})
        if (plan->is_trimming()) check_steady(*plan);

    size_t targets = 0;
    for (const FlashPlan* other : catalog_.flashes_at(flash.source)) {
        if (other->source != flash.source) continue;
        if (other->target == flash.target)
            throw Objection(in_use, "FlashCopy mapping {} joins these vdisks already", name(other->serial));
        if (++targets == max_targets)
            throw Objection(limit, "vdisk {} has {} FlashCopy targets, which is the limit; remove one",
                            name(flash.source), max_targets);
    }
    if (leads_round(catalog_, flash.target, flash.source))
        throw Objection(unsuitable,
                        "this would close a cycle, as mappings lead from {} to {}; remove one of those",
                        name(flash.target), name(flash.source));
}

void Draft::add_flash(FlashPlan flash) {
    check_pair(flash);
    if (!flash.controlled)
        for (const uint64_t vdisk : {flash.source, flash.target}) check_is_no_change_vdisk(vdisk);
    for (const uint64_t vdisk : {flash.source, flash.target}) {
        for (const FlashPlan* other : catalog_.flashes_at(vdisk)) {
            if (other->anchor == vdisk && other->source != vdisk && other->target != vdisk) continue;
            if (flash.grain_sectors == 0) flash.grain_sectors = other->grain_sectors;
            if (flash.grain_sectors != other->grain_sectors)
                throw Objection(
                    unsuitable,
                    "FlashCopy mapping {} has grains of {} KiB, and all that share a vdisk must agree",
                    name(other->serial), other->grain_sectors * sector_bytes / 1024);
        }
    }
    if (flash.grain_sectors == 0) flash.grain_sectors = mib_sectors / 4;
    if (flash.grain_sectors != mib_sectors / 4 && flash.grain_sectors != mib_sectors / 16)
        throw Objection(unsuitable, "a FlashCopy grain is 64 or 256 KiB");
    const Plan& target = catalog_.plan(flash.target);
    flash.bitmap =
        make_area(bitmap_pages(flash, target.sectors), target.copies[0], catalog_.plan(flash.source));
    const uint64_t group = std::exchange(flash.group, 0);
    put(flash);
    set_group(flash.serial, group);
}

void Draft::set_group(uint64_t map, uint64_t group) {
    FlashPlan flash = catalog_.flash(map);
    if (flash.group == group) return;
    check_uncontrolled(map);
    if (flash.is_link() || flash.prepared)
        throw Objection(wrong_state, "FlashCopy mapping {} is running; stop it before it changes group",
                        name(map));
    if (group != 0) {
        for (const FlashPlan* other : catalog_.flashes_in(group)) {
            if (other->is_link() || other->prepared)
                throw Objection(wrong_state, "consistency group {} is running; stop it first", name(group));
            if (other->target == flash.target || other->target == flash.source ||
                other->source == flash.target)
                throw Objection(unsuitable,
                                "this cannot start at one instant with {}, as one's target is in the other",
                                name(other->serial));
        }
    }
    flash.group = group;
    put(flash);
}

void Draft::check_no_start(uint64_t vdisk, uint64_t but_run) const {
    for (const uint64_t member : catalog_.graph_of(vdisk))
        for (const FlashPlan* flash : catalog_.flashes_onto(member))
            if (flash->phase == Phase::starting && flash->run != but_run)
                throw Objection(busy, "FlashCopy mapping {} is starting; try again shortly",
                                name(flash->serial));
}

void Draft::check_startable(const FlashPlan& flash, bool restore, uint64_t run) const {
    if (flash.is_link())
        throw Objection(wrong_state, "FlashCopy mapping {} is still running; wait for it, or stop it",
                        name(flash.serial));
    if (const FlashPlan* onto = catalog_.link_onto(flash.target))
        throw Objection(in_use,
                        "vdisk {} is the target of FlashCopy mapping {}, which is running; stop that first",
                        name(flash.target), name(onto->serial));
    check_no_start(flash.source, run);
    const FlashPlan* feeding = catalog_.link_onto(flash.source);
    if (feeding != nullptr && feeding->phase == Phase::starting)
        throw Objection(unsuitable, "vdisk {} cannot be a source and a target at one instant",
                        name(flash.source));
    if (catalog_.plan(flash.source).incomplete || (feeding != nullptr && feeding->phase == Phase::stopping))
        throw Objection(wrong_state,
                        "vdisk {} is incomplete, as a FlashCopy onto it stopped; start that again first",
                        name(flash.source));
    if (std::ranges::any_of(catalog_.plan(flash.target).copies, &CopyPlan::heir))
        throw Objection(wrong_state, "a copy of vdisk {} is being split off; wait for that",
                        name(flash.target));

    const std::vector<const FlashPlan*> dependants = catalog_.children(flash.target, 0);
    if (dependants.empty()) return;
    if (std::ranges::count(dependants, Phase::starting, &FlashPlan::phase) > 0)
        throw Objection(unsuitable, "vdisk {} cannot be a source and a target at one instant",
                        name(flash.target));
    if (!restore)
        throw Objection(
            in_use, "vdisk {} is the source of running FlashCopy mapping {}; give -restore to overwrite it",
            name(flash.target), name(dependants[0]->serial));
    for (const uint64_t member : catalog_.graph_of(flash.target))
        if (const FlashPlan* other = catalog_.link_onto(member);
            other != nullptr && other->restoring && other->run != run)
            throw Objection(wrong_state, "FlashCopy mapping {} is restoring a related vdisk; wait for that",
                            name(other->serial));
}

void Draft::check_users_may_start(uint64_t map) const {
    check_uncontrolled(map);
    const FlashPlan& flash = catalog_.flash(map);
    if (catalog_.plan(flash.target).replica)
        throw Objection(
            in_use,
            "vdisk {} is in a remote copy relationship, which would not see the change; remove that first",
            name(flash.target));
    if (const Replica& replica = catalog_.plan(flash.source).replica;
        replica.role == Replica::Role::secondary && !replica.consistent)
        throw Objection(wrong_state, "vdisk {} has never had a whole remote copy; let the first one finish",
                        name(flash.source));
}

void Draft::prepare(uint64_t map, bool restore) {
    check_users_may_start(map);
    FlashPlan flash = catalog_.flash(map);
    check_startable(flash, restore, 0);
    flash.prepared = true;
    flash.refused = false;
    put(flash);
}

void Draft::start(const std::vector<uint64_t>& maps, bool restore, int64_t time) {
    for (const uint64_t map : maps) check_users_may_start(map);
    start_maps(maps, restore, time);
}

void Draft::start_maps(const std::vector<uint64_t>& maps, bool restore, int64_t time) {
    if (maps.empty()) return;
    // Before the anchor joins their trees: one of those may have only one restore.
    std::set<uint64_t> restored;
    for (const uint64_t map : maps) {
        const FlashPlan& flash = catalog_.flash(map);
        check_startable(flash, restore, 0);
        if (catalog_.children(flash.target, 0).empty()) continue;
        if (!restored.insert(*catalog_.graph_of(flash.target).begin()).second)
            throw Objection(unsuitable,
                            "vdisk {} and a related one cannot be restored together; restore them in turn",
                            name(flash.target));
    }
    const uint64_t run = with_.new_serial();
    const uint64_t anchor = catalog_.flash(maps[0]).target;
    for (const uint64_t map : maps) {
        const FlashPlan flash = catalog_.flash(map);
        if (catalog_.link_onto(flash.target) != nullptr) check_startable(flash, restore, run);
        for (const uint64_t other : maps)
            if (catalog_.flash(other).target == flash.source)
                throw Objection(unsuitable, "vdisk {} cannot be a source and a target at one instant",
                                name(flash.source));
        link(flash, run, anchor, time);
    }
}

void Draft::link(FlashPlan flash, uint64_t run, uint64_t anchor, int64_t time) {
    flash.previous_run = flash.is_tracking() ? flash.run : 0;
    if (flash.previous_run == 0) flash.base_run = run;
    flash.run = run;
    flash.anchor = anchor;
    flash.phase = Phase::starting;
    flash.spoiled = flash.refused = false;
    flash.restoring = !catalog_.children(flash.target, 0).empty();
    flash.start_time = time;
    const FlashPlan* feeding = catalog_.link_onto(flash.source);
    flash.parent_vdisk = flash.source;
    flash.parent_map = feeding == nullptr ? 0 : feeding->serial;
    // A secondary that is being updated is copied as it last was whole.
    if (const Replica& replica = catalog_.plan(flash.source).replica;
        replica.frozen && replica.role != Replica::Role::primary) {
        flash.parent_vdisk = replica.change_vdisk;
        flash.parent_map = replica.snapshot_map;
        // Its record of changes is against the vdisk itself, which is not what the target gets.
        flash.previous_run = 0;
        flash.base_run = run;
        flash.spoiled = flash.incremental;
    }

    // Older snapshots hang from the newest, so that old data is stored once.
    const auto is_snapshot = [](const FlashPlan& each) {
        return each.rate == 0 && !each.incremental && !each.restoring && !each.controlled;
    };
    if (is_snapshot(flash)) {
        std::vector<FlashPlan> older;
        for (const FlashPlan* child : catalog_.children(flash.parent_vdisk, flash.parent_map))
            if (child->source == flash.source && is_snapshot(*child)) older.push_back(*child);
        for (FlashPlan& child : older) {
            child.parent_vdisk = flash.target;
            child.parent_map = flash.serial;
            put(child);
        }
    }
    put(flash);
    spoil_others(flash);
}

// Its target changes without a write that they could note.
void Draft::spoil_others(const FlashPlan& flash) {
    for (const FlashPlan* other : catalog_.flashes_at(flash.target))
        if (other->serial != flash.serial && other->is_tracking() &&
            (other->source == flash.target || other->target == flash.target))
            edit_flash(other->serial, [](FlashPlan& each) { each.spoiled = true; });
}

// Copies of a finished target go on from its storage. All others have what they need of it.
void Draft::unlink(FlashPlan flash, Phase phase, bool finished) {
    std::vector<FlashPlan> children;
    for (const FlashPlan* child : catalog_.children(flash.target, flash.serial)) children.push_back(*child);
    for (FlashPlan& child : children) {
        const bool stays = finished && child.source == flash.target;
        child.parent_vdisk = stays ? flash.target : flash.parent_vdisk;
        child.parent_map = stays ? 0 : flash.parent_map;
        put(child);
    }
    flash.phase = phase;
    flash.prepared = flash.restoring = false;
    flash.anchor = flash.parent_vdisk = flash.parent_map = flash.previous_run = 0;
    put(flash);
    if (phase == Phase::stopped) spoil_others(flash);
}

void Draft::set_incomplete(uint64_t vdisk, bool incomplete) {
    edit_plan(vdisk, [incomplete](Plan& plan) { plan.incomplete = incomplete; });
}

void Draft::stop(uint64_t map) {
    check_uncontrolled(map);
    FlashPlan flash = catalog_.flash(map);
    if (flash.phase == Phase::starting) check_no_start(flash.target);
    flash.prepared = false;
    if (flash.phase == Phase::copying) flash.phase = Phase::stopping;
    if (flash != catalog_.flash(map)) put(flash);
}

// At once, and so at the cost of all that hangs from it.
void Draft::sever(uint64_t map) {
    const uint64_t target = catalog_.flash(map).target;
    for (auto children = catalog_.children(target, map); !children.empty();
         children = catalog_.children(target, map))
        sever(children[0]->serial);
    unlink(catalog_.flash(map), Phase::stopped, false);
    set_incomplete(target, true);
}

void Draft::erase_flash(uint64_t map) {
    const FlashPlan flash = catalog_.flash(map);
    Update update;
    update.flashes[map] = std::nullopt;
    apply(update);
    Plan target = catalog_.plan(flash.target);
    shed(target, flash.bitmap);
    put(target);
    touch(flash);
}

void Draft::remove_flash(uint64_t map, bool force) {
    check_uncontrolled(map);
    const FlashPlan flash = catalog_.flash(map);
    if (flash.is_link())
        throw Objection(wrong_state,
                        "FlashCopy mapping {} is running; stop it, and wait until it has stopped", name(map));
    const bool leaves_junk = flash.phase == Phase::stopped && catalog_.plan(flash.target).incomplete &&
                             catalog_.link_onto(flash.target) == nullptr;
    if (leaves_junk && !force)
        throw Objection(
            wrong_state,
            "FlashCopy mapping {} stopped, so {} is incomplete; give -force to bring it online as it is",
            name(map), name(flash.target));
    if (leaves_junk) check_no_start(flash.target);
    erase_flash(map);
    if (leaves_junk) set_incomplete(flash.target, false);
}

}  // namespace svc::vdisk
