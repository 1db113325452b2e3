// This side of remote copy relationships, and the two mappings by which each keeps an image of itself.
#include <algorithm>
#include <bit>

#include "vdisk/bitmap_layout.h"
#include "vdisk/draft.h"

namespace svc::vdisk {

using Role = Replica::Role;

void Draft::check_is_no_change_vdisk(uint64_t vdisk) const {
    for (const FlashPlan* flash : catalog_.flashes_onto(vdisk))
        if (flash->controlled && !catalog_.plan(vdisk).replica)
            throw Objection(in_use, "vdisk {} is the change volume of {}; remove that relationship first",
                            name(vdisk), name(flash->source));
}

void Draft::check_uncontrolled(uint64_t map) const {
    if (catalog_.flash(map).controlled)
        throw Objection(in_use, "FlashCopy mapping {} belongs to a remote copy relationship, which runs it",
                        name(map));
}

bool Draft::is_at_rest(const Replica& replica) const {
    return !catalog_.flash(replica.snapshot_map).is_link() && !catalog_.flash(replica.restore_map).is_link();
}

void Draft::check_at_rest(const Plan& plan) const {
    if (!is_at_rest(plan.replica))
        throw Objection(
            busy,
            "the change volume of {} is in use, as an update is under way; try again when that has ended{}",
            name(plan.serial),
            plan.replica.role == Role::secondary && plan.replica.frozen ? ", or stop it with -access" : "");
}

void Draft::provide_change_log(Plan& plan) {
    constexpr uint64_t max_regions = 1 << 23;
    Replica& replica = plan.replica;
    const uint64_t region_sectors =
        std::bit_ceil(std::max(mib_sectors / 16, divide_up(plan.sectors, max_regions)));
    const uint64_t pages = change_log_pages(plan.sectors, region_sectors);
    replica.log_is_first = replica.log.empty() || replica.log_is_first;
    if (!replica.log.empty()) {
        if (region_sectors == replica.region_sectors &&
            pages == change_log_pages(replica.log.sectors, region_sectors))
            return;
        shed(plan, replica.log);
        replica.log_is_first = false;
    }
    replica.region_sectors = region_sectors;
    replica.log = make_area(pages, plan.copies[0], catalog_.plan(replica.change_vdisk));
    replica.log.sectors = plan.sectors;
}

void Draft::add_change_maps(uint64_t vdisk, const Replica& replica) {
    const uint64_t change = replica.change_vdisk;
    if (change != vdisk) check_unmapped(change, "a change volume");
    add_flash(
        {.serial = replica.snapshot_map, .source = vdisk, .target = change, .rate = 0, .controlled = true});
    add_flash({.serial = replica.restore_map,
               .source = change,
               .target = vdisk,
               .rate = default_rate,
               .controlled = true});
    edit_flash(replica.snapshot_map, [&](FlashPlan& flash) { flash.group = replica.set; });
}

void Draft::drop_change_vdisk(const Replica& replica) {
    for (const uint64_t map : {replica.restore_map, replica.snapshot_map}) {
        if (catalog_.flash(map).is_link()) sever(map);
        erase_flash(map);
    }
    if (replica.owns_change_vdisk)
        retire(replica.change_vdisk, true);
    else
        set_incomplete(replica.change_vdisk, false);
}

void Draft::replicate(uint64_t vdisk, const Replica& replica) {
    const Plan& known = live_plan(vdisk);
    if (known.replica)
        throw Objection(known.replica.removing ? busy : in_use,
                        "vdisk {} is in a remote copy relationship already", name(vdisk));
    check_is_no_change_vdisk(vdisk);
    check_no_start(vdisk);
    if (const FlashPlan* onto = catalog_.link_onto(vdisk); onto != nullptr || known.incomplete)
        throw Objection(
            in_use,
            "vdisk {} is the target of a FlashCopy that has not finished; let that copy it whole first",
            name(vdisk));
    Replica alone = replica;
    alone.set = alone.key;
    add_change_maps(vdisk, alone);
    Plan plan = catalog_.plan(vdisk);
    plan.replica = alone;
    provide_change_log(plan);
    put(plan);
    join_set(vdisk, replica.set);
}

void Draft::edit_replicas(uint64_t set, const std::function<void(Replica&)>& change) {
    for (const uint64_t vdisk : catalog_.replicas_in(set))
        edit_plan(vdisk, [&](Plan& plan) { change(plan.replica); });
}

void Draft::change_role(uint64_t vdisk, Role role, int64_t time) {
    Plan plan = live_plan(vdisk);
    Replica& replica = plan.replica;
    replica.yielding = false;
    if (role != replica.role) {
        if (replica.role == Role::secondary && !replica.consistent && !replica.removing)
            throw Objection(wrong_state, "vdisk {} has never had a whole copy; let the first one finish",
                            name(vdisk));
        if (role != Role::idle) {
            check_no_start(vdisk);
            if (replica.is_rolling_back())
                throw Objection(busy,
                                "vdisk {} is being put back to its last consistent image; try again shortly",
                                name(vdisk));
            if (replica.role == Role::secondary && replica.frozen)
                throw Objection(
                    wrong_state,
                    "vdisk {} is in the middle of an update; wait for that, or stop it with -access",
                    name(vdisk));
        }
        if (replica.role == Role::primary) replica.frozen = false;
        if (role == Role::secondary) {
            replica.consistent = true;
            replica.freeze_time = time;
        }
        if (role == Role::idle) replica.running = false;
        replica.role = role;
        replica.ticket = 0;
    }
    if (plan != catalog_.plan(vdisk)) put(plan);
}

void Draft::set_role(uint64_t set, Role role, int64_t time) {
    for (const uint64_t vdisk : catalog_.replicas_in(set)) change_role(vdisk, role, time);
}

void Draft::join_set(uint64_t vdisk, uint64_t set) {
    Replica replica = live_plan(vdisk).replica;
    const uint64_t left = std::exchange(replica.set, set);
    if (left == set) return;
    if (const std::vector<uint64_t> members = catalog_.replicas_in(set); !members.empty()) {
        const Replica& model = catalog_.plan(members[0]).replica;
        if (model.partner != replica.partner || model.role != replica.role ||
            (model.cycle_seconds == 0) != (replica.cycle_seconds == 0))
            throw Objection(
                unsuitable,
                "vdisk {} must have the partner, direction and copy type of {}, which is in the group",
                name(vdisk), name(members[0]));
        replica.running = model.running;
        replica.yielding = model.yielding;
        replica.cycle_seconds = model.cycle_seconds;
    }
    edit_plan(vdisk, [&](Plan& plan) { plan.replica = replica; });
    edit_flash(replica.snapshot_map, [set](FlashPlan& flash) { flash.group = set; });
    // What was begun for the old members must not be completed for the new.
    for (const uint64_t changed : {left, set}) edit_replicas(changed, [](Replica& each) { each.ticket = 0; });
}

void Draft::set_change_vdisk(uint64_t vdisk, uint64_t change_vdisk, bool owned) {
    Replica replica = live_plan(vdisk).replica;
    if (replica.change_vdisk == change_vdisk) return;
    check_at_rest(catalog_.plan(vdisk));
    drop_change_vdisk(replica);
    replica.change_vdisk = change_vdisk;
    replica.owns_change_vdisk = owned;
    replica.frozen = false;
    add_change_maps(vdisk, replica);
    edit_plan(vdisk, [&](Plan& plan) { plan.replica = replica; });
}

void Draft::unreplicate(uint64_t vdisk) {
    join_set(vdisk, live_plan(vdisk).replica.key);
    edit_plan(vdisk, [](Plan& plan) { plan.replica.removing = true; });
    change_role(vdisk, Role::idle, 0);
}

// Its vdisk has its new size.
void Draft::grow_replica(uint64_t vdisk) {
    const Replica replica = catalog_.plan(vdisk).replica;
    Plan change = catalog_.plan(replica.change_vdisk);

    grow_plan(change, catalog_.plan(vdisk).sectors, {});
    put(change);
    for (const uint64_t map : {replica.snapshot_map, replica.restore_map}) {
        FlashPlan flash = catalog_.flash(map);
        Plan target = catalog_.plan(flash.target);
        shed(target, flash.bitmap);
        flash.bitmap =
            make_area(bitmap_pages(flash, target.sectors), target.copies[0], catalog_.plan(flash.source));
        put(flash);
        put(target);
    }
    edit_plan(vdisk, [this](Plan& plan) { provide_change_log(plan); });
}

bool Draft::start_controlled(const std::vector<uint64_t>& maps, bool vital) {
    try {
        start_maps(maps, true, 0);
    } catch (const Objection&) {
        return false;  // It is asked for until it can be done.
    }
    for (const uint64_t map : maps) edit_flash(map, [vital](FlashPlan& flash) { flash.vital = vital; });
    return true;
}

void Draft::fold_controlled_start(const FlashPlan& flash) {
    const bool is_snapshot = static_cast<bool>(catalog_.plan(flash.source).replica);
    edit_plan(is_snapshot ? flash.source : flash.target, [&](Plan& plan) {
        plan.replica.frozen =
            is_snapshot && plan.replica.role == (flash.vital ? Role::secondary : Role::primary);
    });
}

void Draft::freeze(const Replica& lead, uint64_t ticket) {
    if (lead.role == Role::primary) edit_replicas(lead.set, [](Replica& each) { each.frozen = false; });
    std::vector<uint64_t> maps;
    for (const uint64_t vdisk : catalog_.replicas_in(lead.set)) {
        const Replica& replica = catalog_.plan(vdisk).replica;
        if (lead.role == Role::secondary && (replica.frozen || !replica.consistent)) continue;
        if (!is_at_rest(replica)) return;
        maps.push_back(replica.snapshot_map);
    }
    if (start_controlled(maps, lead.role == Role::secondary))
        edit_replicas(lead.set, [ticket](Replica& each) { each.ticket = ticket; });
}

void Draft::fold_remote(const Findings& found) {
    using Kind = RemoteRequest::Kind;
    const Replica lead = catalog_.plan(found.vdisk).replica;
    const RemoteRequest& request = found.remote;
    if (!lead) return;
    if (request.kind == Kind::roll_back) {
        if (lead.is_rolling_back() && !catalog_.flash(lead.restore_map).is_link())
            start_controlled({lead.restore_map}, true);
    } else if (lead.role != Role::idle && request.ticket != lead.ticket) {
        const bool is_primary = lead.role == Role::primary;
        if (request.kind == Kind::freeze) freeze(lead, request.ticket);
        // A secondary's follows the freeze with the ticket before it.
        const bool thaws = request.kind == Kind::thaw && (is_primary || request.ticket == lead.ticket + 1);
        if (thaws || (request.kind == Kind::release && is_primary)) {
            edit_replicas(lead.set, [&](Replica& each) {
                each.ticket = request.ticket;
                each.frozen = false;
                each.consistent = each.consistent || thaws;
                if (thaws) each.freeze_time = request.freeze_time;
            });
        }
    }
    if (request.kind == Kind::none) return tidy_replica(found.vdisk);
    for (const uint64_t vdisk : catalog_.replicas_in(lead.set)) tidy_replica(vdisk);
}

void Draft::tidy_replica(uint64_t vdisk) {
    if (!catalog_.has_untidy_replica(vdisk)) return;
    const Replica replica = catalog_.plan(vdisk).replica;
    if (is_at_rest(replica)) return end_replica(vdisk);
    // One that is starting from its image has yet to be given its grains.
    const auto children = catalog_.children(replica.change_vdisk, replica.snapshot_map);
    if (std::ranges::count(children, Phase::starting, &FlashPlan::phase) == 0)
        edit_flash(replica.snapshot_map, [](FlashPlan& flash) { flash.phase = Phase::stopping; });
}

void Draft::end_replica(uint64_t vdisk) {
    drop_change_vdisk(Replica(catalog_.plan(vdisk).replica));
    edit_plan(vdisk, [](Plan& plan) { shed(plan, std::exchange(plan.replica, {}).log); });
}

}  // namespace svc::vdisk
