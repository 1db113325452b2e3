// Making, resizing and removing vdisks.
#include <algorithm>

#include "core/assert.h"
#include "vdisk/draft.h"
#include "vdisk/thin_layout.h"

namespace svc::vdisk {

void Draft::create(uint64_t vdisk, uint32_t block_bytes, uint64_t sectors,
                   const std::vector<CopyRequest>& copies) {
    if (copies.empty() || copies.size() > 2) throw Objection(limit, "a vdisk has one copy or two");
    Plan plan{.serial = vdisk, .block_bytes = block_bytes, .sectors = sectors};
    for (const CopyRequest& request : copies) {
        check_pool_is_new(plan, request);
        CopyPlan copy = make_copy(plan, request);
        copy.number = static_cast<uint32_t>(plan.copies.size());
        // New space reads as zeros, so two new copies agree.
        copy.in_sync = plan.copies.empty() || (copy.image_mdisk == 0 && plan.copies[0].image_mdisk == 0);
        plan.copies.push_back(copy);
    }
    provide_logs(plan);
    put(plan);
}

void Draft::check_unmapped(uint64_t vdisk, const char* action, bool but_by_replica) const {
    check_is_no_change_vdisk(vdisk);
    if (catalog_.plan(vdisk).replica && !but_by_replica)
        throw Objection(in_use,
                        "vdisk {} cannot be {}, as it is in a remote copy relationship; remove that first",
                        name(vdisk), action);
    for (const FlashPlan* flash : catalog_.flashes_at(vdisk))
        if (!flash->controlled)
            throw Objection(in_use,
                            "vdisk {} cannot be {}, as FlashCopy mapping {} uses it; remove that first",
                            name(vdisk), action, name(flash->serial));
}

void Draft::check_steady(const Plan& plan) const {
    if (plan.is_trimming())
        throw Objection(wrong_state, "vdisk {} is still shrinking; try again shortly", name(plan.serial));
    if (plan.migrant() != nullptr)
        throw Objection(wrong_state, "vdisk {} is migrating; wait for that to end, or cancel it",
                        name(plan.serial));
    if (std::ranges::any_of(plan.copies, &CopyPlan::leaving))
        throw Objection(wrong_state,
                        "a copy of vdisk {} is to be removed once the other is in sync; wait for that",
                        name(plan.serial));
}

void Draft::check_resizable(const Plan& plan) const {
    check_steady(plan);
    if (std::ranges::any_of(plan.copies, &CopyPlan::image_mdisk))
        throw Objection(unsuitable,
                        "vdisk {} is in image mode, so it has its mdisk's size; migrate it to a pool first",
                        name(plan.serial));
}

void Draft::expand(uint64_t vdisk, uint64_t sectors, const std::vector<uint64_t>& mdisks) {
    Plan plan = live_plan(vdisk);
    check_unmapped(vdisk, "resized", static_cast<bool>(plan.replica));
    if (sectors <= plan.sectors) throw Objection(unsuitable, "the new size must be larger than the old");
    if (plan.replica) check_at_rest(plan);
    grow_plan(plan, sectors, mdisks);
    put(plan);
    if (plan.replica) grow_replica(vdisk);
}

void Draft::grow_plan(Plan& plan, uint64_t sectors, const std::vector<uint64_t>& mdisks) {
    check_resizable(plan);
    plan.sectors = sectors;
    for (CopyPlan& copy : plan.copies) {
        // The named mdisks are in one pool, and say nothing of the other copy's.
        const bool named_here = std::ranges::any_of(mdisks, [&](uint64_t mdisk) {
            return books_.has_mdisk(mdisk) && books_.pool_of(mdisk) == copy.pool;
        });
        grow(copy, sectors, named_here || plan.copies.size() == 1 ? mdisks : std::vector<uint64_t>());
    }
    provide_logs(plan);
}

void Draft::shrink(uint64_t vdisk, uint64_t sectors) {
    Plan plan = live_plan(vdisk);
    check_unmapped(vdisk, "resized");
    check_resizable(plan);
    if (sectors == 0 || sectors >= plan.sectors)
        throw Objection(unsuitable, "the new size must be smaller than the old, and more than nothing");
    plan.sectors = sectors;
    put(plan);
}

void Draft::expand_real(uint64_t vdisk, uint64_t copy, uint64_t added_sectors) {
    Plan plan = live_plan(vdisk);
    CopyPlan& grown = copy_of(plan, copy);
    Thin& thin = grown.placement.thin;
    if (!thin)
        throw Objection(unsuitable, "that copy of vdisk {} is not thin, so it has all its space",
                        name(vdisk));
    const ThinLayout layout(grown.extent_sectors, thin.grain_sectors);
    const uint64_t most = layout.extents_for(plan.sectors);
    const uint64_t missing = most - std::min(most, units_in(grown.placement.extents));
    add_extents(grown, std::min(missing, layout.extents_for(added_sectors)));
    thin.buffer_sectors = std::min(plan.sectors, thin.buffer_sectors + added_sectors);
    thin.ceiling_id = thin.ceiling = 0;
    put(plan);
}

void Draft::retire(uint64_t vdisk, bool force) {
    if (catalog_.plan(vdisk).retired) return;
    if (!force) check_unmapped(vdisk, "removed");
    check_is_no_change_vdisk(vdisk);
    check_no_start(vdisk);
    if (catalog_.plan(vdisk).replica) {
        join_set(vdisk, catalog_.plan(vdisk).replica.key);
        end_replica(vdisk);
    }
    if (const FlashPlan* onto = catalog_.link_onto(vdisk))
        for (const FlashPlan* child : catalog_.children(vdisk, onto->serial))
            if (child->source != vdisk)
                throw Objection(
                    in_use, "vdisk {} holds data of {}; stop FlashCopy mapping {} first, which hands it over",
                    name(vdisk), name(child->target), name(onto->serial));
    const Plan& plan = catalog_.plan(vdisk);
    if (std::ranges::any_of(plan.copies, &CopyPlan::heir) ||
        std::ranges::any_of(plan.shed, [](const Shed& each) { return each.what.heir != 0; }))
        if (!force)
            throw Objection(wrong_state, "a copy of vdisk {} is being split off; wait for that", name(vdisk));

    for (auto flashes = catalog_.flashes_at(vdisk); !flashes.empty(); flashes = catalog_.flashes_at(vdisk)) {
        if (flashes[0]->is_link())
            sever(flashes[0]->serial);
        else
            erase_flash(flashes[0]->serial);
    }
    edit_plan(vdisk, [](Plan& removed) {
        removed.retired = true;
        removed.evacuations.clear();
    });
}

void Draft::erase(uint64_t vdisk) {
    const Plan& plan = catalog_.plan(vdisk);
    ASSERT(plan.retired);
    for (const CopyPlan& copy : plan.copies)
        if (copy.image_mdisk != 0) outcome_.freed_images.push_back(copy.image_mdisk);
    for (const Shed& each : plan.shed)
        if (each.what.image_mdisk != 0) outcome_.freed_images.push_back(each.what.image_mdisk);
    Update update;
    update.plans[vdisk] = std::nullopt;
    apply(update);
}

}  // namespace svc::vdisk
