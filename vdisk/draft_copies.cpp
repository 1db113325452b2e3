// Adding and dropping copies. A migration to another pool, or to or from an image, is one of each.
#include <algorithm>

#include "vdisk/draft.h"

namespace svc::vdisk {

CopyPlan& Draft::copy_of(Plan& plan, uint64_t copy) const {
    CopyPlan* found = plan.find_copy(copy);
    if (found == nullptr) throw Objection(unsuitable, "vdisk {} has no such copy", name(plan.serial));
    return *found;
}

void Draft::check_one_copy(const Plan& plan) const {
    check_steady(plan);
    if (plan.copies.size() > 1)
        throw Objection(limit, "vdisk {} has two copies already; remove one first", name(plan.serial));
}

// A copy in the same pool protects from nothing, but is how a vdisk changes its kind.
void Draft::check_pool_is_new(const Plan& plan, const CopyRequest& request) const {
    for (const CopyPlan& copy : plan.copies)
        if (copy.pool == request.pool && copy.image_mdisk == 0 && request.image_mdisk == 0 &&
            copy.placement.thin.grain_sectors == request.thin.grain_sectors)
            throw Objection(same_pool, "pool {} holds such a copy already; choose another pool",
                            name(copy.pool));
}

uint64_t Draft::attach_copy(Plan& plan, const CopyRequest& request) {
    CopyPlan copy = make_copy(plan, request);
    copy.number = plan.copies[0].number == 0 ? 1 : 0;
    copy.in_sync = false;
    plan.copies.push_back(copy);
    provide_logs(plan);
    return copy.id;
}

uint64_t Draft::add_copy(uint64_t vdisk, const CopyRequest& request) {
    Plan plan = live_plan(vdisk);
    check_one_copy(plan);
    check_pool_is_new(plan, request);
    const uint64_t added = attach_copy(plan, request);
    put(plan);
    return added;
}

uint64_t Draft::convert(uint64_t vdisk, const CopyRequest& request) {
    const uint64_t added = add_copy(vdisk, request);
    edit_plan(vdisk, [added](Plan& plan) { plan.copies[0].successor = added; });
    return added;
}

uint64_t Draft::migrate(uint64_t vdisk, uint64_t copy, const CopyRequest& request) {
    Plan plan = live_plan(vdisk);
    check_steady(plan);
    if (plan.is_migrating())
        throw Objection(wrong_state, "extents of vdisk {} are moving; wait for that to end, or cancel it",
                        name(vdisk));
    const uint32_t number = copy_of(plan, copy).number;
    check_pool_is_new(plan, request);
    const uint64_t added = attach_copy(plan, request);
    plan.copies.back().number = number;
    plan.copies.back().migrant = true;
    copy_of(plan, copy).successor = added;
    plan.migration_paused = false;
    put(plan);
    return added;
}

void Draft::dismiss_copy(uint64_t vdisk, uint64_t copy, uint64_t heir) {
    Plan plan = live_plan(vdisk);
    CopyPlan& going = copy_of(plan, copy);
    if (plan.copies.size() == 1)
        throw Objection(unsuitable, "that is the only copy of vdisk {}; remove the vdisk instead",
                        name(vdisk));
    const CopyPlan& other = plan.copies[plan.copies[0].id == copy ? 1 : 0];
    const bool undoes_conversion = other.successor == copy && other.heir == 0 && !going.leaving();
    // A copy that cannot be reached would keep a shrink from ending.
    const bool is_allowed = heir == 0 && plan.migrant() == nullptr &&
                            (undoes_conversion || (!going.leaving() && !other.leaving()));
    if (!is_allowed) check_steady(plan);
    if (!other.in_sync || (heir != 0 && !going.in_sync))
        throw Objection(wrong_state, "the copies of vdisk {} are not in sync; wait until they are",
                        name(vdisk));
    going.successor = other.id;
    going.heir = heir;
    put(plan);
}

void Draft::drop_copy(uint64_t vdisk, uint64_t copy) { dismiss_copy(vdisk, copy, 0); }

void Draft::split_copy(uint64_t vdisk, uint64_t copy, uint64_t heir) {
    // A source's storage holds all its data, and a target's may not.
    if (const FlashPlan* onto = catalog_.link_onto(vdisk))
        throw Objection(in_use,
                        "vdisk {} is the target of FlashCopy mapping {}; wait until that has copied it",
                        name(vdisk), name(onto->serial));
    if (catalog_.plan(vdisk).incomplete)
        throw Objection(wrong_state, "vdisk {} is incomplete, as a FlashCopy onto it stopped", name(vdisk));
    dismiss_copy(vdisk, copy, heir);
}

}  // namespace svc::vdisk
