// Folding what owners have found into the next plans.
#include <algorithm>

#include "vdisk/draft.h"
#include "vdisk/thin_layout.h"

namespace svc::vdisk {
namespace {

// Findings with no revision come from behind a closed gate. Its family gives no space back until that opens,
// which it cannot while a write waits for that space.
bool waits_for_own_family(const Catalog& catalog, uint64_t vdisk, const Wish& wish) {
    const Placement& placement = catalog.plan(vdisk).find_copy(wish.copy)->placement;
    if (wish.needed <= units_in(placement.extents)) return false;
    const auto has_ceiling = [](const CopyPlan& copy) { return copy.placement.thin.ceiling_id != 0; };
    return std::ranges::any_of(catalog.graph_of(vdisk), [&](uint64_t member) {
        const Plan& plan = catalog.plan(member);
        return !plan.shed.empty() || std::ranges::any_of(plan.copies, has_ceiling);
    });
}

}  // namespace

void Draft::advance(const std::vector<Findings>& reports) {
    for (const Findings& found : reports) {
        const auto plan = catalog_.plans().find(found.vdisk);
        if (plan == catalog_.plans().end() || plan->second.retired) continue;
        const bool is_fresh = found.revision == plan->second.revision;
        if (is_fresh) {
            const bool was_moving = plan->second.move.id != 0;
            free_shed(found);
            for (const uint64_t map : serials_of(catalog_.flashes_onto(found.vdisk))) fold_link(map, found);
            fold_runs(found);
            fold_move(found);
            fold_copies(found);
            fold_trim(found);
            fold_remote(found);
            // The space that one move leaves is freed before the next begins.
            if (!was_moving) continue_evacuations(found.vdisk);
        }
        for (const Wish& wish : found.wishes) {
            if (catalog_.plan(found.vdisk).find_copy(wish.copy) == nullptr) continue;
            take_back(found.vdisk, wish, is_fresh);
            grant(found.vdisk, wish);
            if (found.revision == 0 && waits_for_own_family(catalog_, found.vdisk, wish))
                outcome_.denials.push_back({found.vdisk, wish.copy, wish.ticket});
        }
    }
}

void Draft::fold_runs(const Findings& found) {
    for (const uint64_t map : serials_of(catalog_.flashes_at(found.vdisk))) {
        FlashPlan flash = catalog_.flash(map);
        if (flash.phase != Phase::starting || flash.anchor != found.vdisk) continue;
        if (found.marks.has(flash.run, mark::started)) {
            flash.phase = Phase::copying;
            flash.prepared = false;
            flash.anchor = flash.previous_run = 0;
            put(flash);
            set_incomplete(flash.target, false);
            if (flash.controlled) fold_controlled_start(flash);
        } else if (found.marks.has(flash.run, mark::refused)) {
            flash.run = flash.previous_run;
            flash.refused = true;
            flash.start_time = 0;  // Clients take a time for proof of a start.
            unlink(flash, catalog_.plan(flash.target).incomplete ? Phase::stopped : Phase::idle, false);
        }
    }
}

void Draft::fold_link(uint64_t map, const Findings& found) {
    FlashPlan flash = catalog_.flash(map);
    if (flash.phase == Phase::starting) return;
    const bool finished = found.marks.has(flash.run, mark::finished);
    if (found.marks.has(flash.run, mark::broken)) {
        flash.spoiled = true;
        if (flash.phase == Phase::copying && !finished) flash.phase = Phase::stopping;
        if (flash != catalog_.flash(map)) put(flash);
    }
    if (!flash.is_link() || found.cleaned != map) return;
    unlink(flash, finished ? Phase::idle : Phase::stopped, finished);
    set_incomplete(flash.target, !finished);
    if (finished && flash.autodelete) erase_flash(map);
}

void Draft::fold_move(const Findings& found) {
    const Move move = catalog_.plan(found.vdisk).move;
    if (move.id == 0) return;
    if (found.marks.has(move.id, mark::switched)) return end_move(found.vdisk, true);
    if (found.abandoned_move != move.id) return;
    if (move.cancelled) return end_move(found.vdisk, false);
    // Another owner might yet finish it, until the plan forbids that.
    edit_plan(found.vdisk, [](Plan& plan) {
        plan.move.cancelled = true;
        if (!plan.evacuations.empty()) plan.evacuations.erase(plan.evacuations.begin());
    });
}

void Draft::fold_copies(const Findings& found) {
    Plan plan = catalog_.plan(found.vdisk);
    if (plan.copies.size() == 1) return;
    for (CopyPlan& copy : plan.copies)
        copy.in_sync =
            found.marks.of(copy.id, copy.in_sync ? mark::current : mark::stale(0)) == mark::current;
    const auto is_dropped = [&found](const CopyPlan& copy) {
        return found.marks.of(copy.id) == mark::dropped;
    };
    if (const auto place = std::ranges::find_if(plan.copies, is_dropped); place != plan.copies.end()) {
        const CopyPlan gone = *place;
        CopyPlan& successor = copy_of(plan, gone.successor);
        if (successor.migrant) {
            *place = successor;
            place->migrant = false;
            std::erase_if(plan.copies, [](const CopyPlan& copy) { return copy.migrant; });
        } else {
            plan.copies.erase(place);
        }
        for (CopyPlan& copy : plan.copies)
            if (copy.successor == gone.id) copy.successor = copy.heir = 0;
        plan.shed.push_back({.what = gone});
        if (plan.copies.size() == 1) provide_logs(plan);
        move_bitmaps_home(plan, gone.pool);
    }
    if (plan != catalog_.plan(found.vdisk)) put(plan);
}

void Draft::fold_trim(const Findings& found) {
    Plan plan = catalog_.plan(found.vdisk);
    if (!found.trimmed || !plan.is_trimming()) return;
    for (CopyPlan& copy : plan.copies) {
        Placement& placement = copy.placement;
        placement.sectors = plan.sectors;
        if (placement.thin || !books_.pools().contains(copy.pool)) continue;
        Placement tail;
        std::tie(placement.extents, tail.extents) = cut_runs(
            placement.extents, divide_up(plan.sectors, books_.allocator(copy.pool).extent_sectors()));
        shed(plan, tail);
    }
    put(plan);
}

void Draft::free_shed(const Findings& found) {
    Plan plan = catalog_.plan(found.vdisk);
    std::vector<Plan> heirs;
    const size_t freed = std::erase_if(plan.shed, [&](const Shed& each) {
        std::set<uint64_t> mdisks{each.what.image_mdisk};
        add_mdisks(mdisks, each.what.placement);
        add_mdisks(mdisks, each.what.log);
        if (plan.move.id != 0 && mdisks.contains(plan.move.from.mdisk)) return false;
        if (std::ranges::any_of(found.unsettled, [&](uint64_t mdisk) { return mdisks.contains(mdisk); }))
            return false;
        if (each.what.heir != 0) {
            CopyPlan copy{.id = with_.new_serial(),
                          .pool = each.what.pool,
                          .extent_sectors = each.what.extent_sectors,
                          .image_mdisk = each.what.image_mdisk,
                          .placement = each.what.placement};
            heirs.push_back({.serial = each.what.heir,
                             .block_bytes = plan.block_bytes,
                             .sectors = copy.placement.sectors,
                             .copies = {copy}});
        } else if (each.what.image_mdisk != 0) {
            outcome_.freed_images.push_back(each.what.image_mdisk);
        }
        return true;
    });
    if (freed > 0) put(plan);
    for (const Plan& heir : heirs) {
        put(heir);
        outcome_.heirs[heir.serial] = found.vdisk;
    }
}

void Draft::take_back(uint64_t vdisk, const Wish& wish, bool is_fresh) {
    Plan plan = catalog_.plan(vdisk);
    CopyPlan& copy = copy_of(plan, wish.copy);
    Thin& thin = copy.placement.thin;
    const uint64_t wanted = std::max({wish.needed, wish.wanted, uint64_t{1}});
    if (thin.ceiling_id == 0) {
        if (!is_fresh || !thin.autoexpand || wanted >= units_in(copy.placement.extents)) return;
        thin.ceiling_id = with_.new_serial();
        thin.ceiling = wanted;
        return put(plan);
    }
    if (wish.needed <= thin.ceiling && thin.autoexpand) {
        if (wish.vacated != thin.ceiling_id) return;
        Placement tail;
        std::tie(copy.placement.extents, tail.extents) = cut_runs(copy.placement.extents, thin.ceiling);
        shed(plan, tail);
        begin_era(copy);
    }
    thin.ceiling_id = thin.ceiling = 0;
    put(plan);
}

void Draft::grant(uint64_t vdisk, const Wish& wish) {
    Plan plan = catalog_.plan(vdisk);
    CopyPlan& copy = copy_of(plan, wish.copy);
    const uint64_t has = units_in(copy.placement.extents);
    if (copy.placement.thin.ceiling_id != 0 || std::max(wish.needed, wish.wanted) <= has) return;
    const std::vector<uint64_t> usable =
        copy.placement.thin.autoexpand ? usable_mdisks(copy.pool) : std::vector<uint64_t>();
    uint64_t extents = 0;
    if (!usable.empty()) {
        // What is merely wanted leaves the pool's last sixteenth to those that need it.
        const Allocator& space = books_.allocator(copy.pool);
        const uint64_t free = space.free_space(false).free_units(usable);
        const uint64_t spare = free - std::min(free, divide_up(space.extents(), 16));
        extents = std::max(std::min(wish.needed - std::min(wish.needed, has), free),
                           std::min(wish.wanted - std::min(wish.wanted, has), spare));
    }
    if (extents > 0) {
        add_extents(copy, extents);
        put(plan);
    } else if (wish.needed > has && (wish.is_overdue || !books_.expects_space(copy.pool))) {
        outcome_.denials.push_back({vdisk, wish.copy, wish.ticket});
    }
}

}  // namespace svc::vdisk
