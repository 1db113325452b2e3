// The draft's own bookkeeping, and the finding of space.
#include "vdisk/draft.h"

#include <algorithm>
#include <bit>

#include "vdisk/bitmap_layout.h"
#include "vdisk/managed_disk.h"
#include "vdisk/thin_layout.h"

namespace svc::vdisk {
namespace {

template <class Record>
void remember(std::map<uint64_t, std::optional<Record>>& before, const std::map<uint64_t, Record>& records,
              uint64_t serial) {
    if (before.contains(serial)) return;
    const auto found = records.find(serial);
    before[serial] = found == records.end() ? std::nullopt : std::optional(found->second);
}

// Small regions resynchronize less, and large ones write the log less often.
uint64_t region_sectors_for(uint64_t sectors) {
    const uint64_t preferred = std::clamp(sectors / 4096, mib_sectors / 4, 4 * mib_sectors);
    return std::bit_ceil(std::max(preferred, divide_up(sectors, log_pages * log_page_regions)));
}

}  // namespace

Draft::Outcome Draft::finish() {
    undo();
    return std::exchange(outcome_, {});
}

void Draft::undo() {
    let_go();
    books_.apply(std::exchange(before_, {}));
}

void Draft::apply(const Update& update) {
    let_go();
    for (const auto& [serial, plan] : update.plans) {
        remember(before_.plans, catalog_.plans(), serial);
        outcome_.update.plans[serial] = plan;
    }
    for (const auto& [serial, flash] : update.flashes) {
        remember(before_.flashes, catalog_.flashes(), serial);
        outcome_.update.flashes[serial] = flash;
    }
    books_.apply(update);
}

const Plan& Draft::live_plan(uint64_t vdisk) const {
    const Plan& plan = catalog_.plan(vdisk);
    if (plan.retired) throw Objection(wrong_state, "vdisk {} is being removed", name(vdisk));
    return plan;
}

void Draft::put(Plan plan) {
    const auto known = catalog_.plans().find(plan.serial);
    plan.revision = known == catalog_.plans().end() ? 1 : known->second.revision + 1;
    for (Shed& each : plan.shed)
        if (each.revision == 0) each.revision = plan.revision;
    Update update;
    update.plans[plan.serial] = plan;
    apply(update);
}

void Draft::put(const FlashPlan& flash) {
    const auto known = catalog_.flashes().find(flash.serial);
    const FlashPlan old = known == catalog_.flashes().end() ? flash : known->second;
    Update update;
    update.flashes[flash.serial] = flash;
    apply(update);
    touch(flash);
    if (old.parent_vdisk != 0 && old.parent_vdisk != flash.parent_vdisk) put(catalog_.plan(old.parent_vdisk));
}

// What their owner found before no longer counts, and the next owner must know of the change.
void Draft::touch(const FlashPlan& flash) {
    for (const uint64_t vdisk : std::set{flash.source, flash.target, flash.parent_vdisk})
        if (vdisk != 0) put(catalog_.plan(vdisk));
}

void Draft::edit_plan(uint64_t vdisk, const std::function<void(Plan&)>& change) {
    Plan plan = live_plan(vdisk);
    change(plan);
    if (plan != catalog_.plan(vdisk)) put(plan);
}

void Draft::edit_flash(uint64_t map, const std::function<void(FlashPlan&)>& change) {
    FlashPlan flash = catalog_.flash(map);
    const bool was_snapshot = flash.rate == 0;
    change(flash);
    // Once it had every grain, it could let go of them only by giving them every grain too.
    if (was_snapshot && flash.rate != 0)
        for (const FlashPlan* child : catalog_.children(flash.target, map))
            if (child->source != flash.target)
                throw Objection(in_use,
                                "the older snapshot {} depends on {}, which so cannot become a clone; make a "
                                "clone of it instead",
                                name(child->target), name(flash.target));
    if (flash != catalog_.flash(map)) put(flash);
}

std::vector<uint64_t> Draft::usable_mdisks(uint64_t pool, const std::vector<uint64_t>& named) const {
    if (!books_.pools().contains(pool)) return {};
    std::vector<uint64_t> mdisks = named.empty() ? books_.allocator(pool).mdisks() : named;
    std::erase_if(mdisks, [&](uint64_t mdisk) {
        return !books_.has_mdisk(mdisk) || books_.pool_of(mdisk) != pool || !with_.is_usable(mdisk);
    });
    return mdisks;
}

bool Draft::take(Placement& placement, bool chunks, uint64_t units, uint64_t pool,
                 const std::vector<uint64_t>& mdisks) {
    if (mdisks.empty()) return units == 0;
    const auto runs = books_.allocator(pool).free_space(chunks).plan(units, mdisks);
    if (!runs) return false;
    const auto area = chunks ? &Placement::map_chunks : &Placement::extents;
    append_runs(placement.*area, *runs);
    held_.emplace_back().*area = *runs;
    books_.claim(held_.back());
    return true;
}

void Draft::let_go() {
    for (const Placement& placement : std::exchange(held_, {})) books_.release(placement);
}

void Draft::grow(CopyPlan& copy, uint64_t sectors, const std::vector<uint64_t>& mdisks) {
    const std::vector<uint64_t> usable = usable_mdisks(copy.pool, mdisks);
    if (usable.empty())
        throw Objection(no_space, "pool {} has no mdisk to take space from; add one, or bring one online",
                        name(copy.pool));
    const Placement before = copy.placement;
    try {
        copy.placement = books_.allocator(copy.pool).plan(before, sectors, usable);
    } catch (const Error& error) {
        throw Objection(no_space, "{}", error.what());
    }
    Placement& added = held_.emplace_back();
    added.extents = cut_runs(copy.placement.extents, units_in(before.extents)).second;
    added.map_chunks = cut_runs(copy.placement.map_chunks, units_in(before.map_chunks)).second;
    books_.claim(added);
}

void Draft::add_extents(CopyPlan& copy, uint64_t extents, const std::vector<uint64_t>& mdisks) {
    const std::vector<uint64_t> usable = usable_mdisks(copy.pool, mdisks);
    if (take(copy.placement, false, extents, copy.pool, usable)) return;
    const uint64_t free = books_.allocator(copy.pool).free_space(false).free_units(usable);
    throw Objection(no_space,
                    "this needs {} MiB of extents and {} MiB are free; add an mdisk, or ask for less",
                    extents * copy.extent_sectors / mib_sectors, free * copy.extent_sectors / mib_sectors);
}

// On an mdisk that the copy needs anyway, if that can be. An image may have to borrow from any pool.
Placement Draft::make_area(uint64_t pages, const CopyPlan& beside, const Plan& or_beside) {
    const uint64_t sectors = PagedMap::sectors_for(pages);
    const uint64_t chunks = divide_up(sectors, map_chunk_sectors);
    Placement area{.stamp = new_stamp()};
    std::set<uint64_t> near;
    add_mdisks(near, beside.placement);
    for (const uint64_t mdisk : near)
        if (take(area, true, chunks, beside.pool, usable_mdisks(beside.pool, {mdisk}))) return area;

    std::vector<uint64_t> pools{beside.pool};
    if (beside.image_mdisk != 0) {
        for (const CopyPlan& copy : or_beside.copies) pools.push_back(copy.pool);
        for (const auto& entry : books_.pools()) pools.push_back(entry.first);
    }
    for (const uint64_t pool : pools) {
        const std::vector<uint64_t> usable = usable_mdisks(pool);
        if (usable.empty()) continue;
        const uint64_t extents = divide_up(sectors, books_.allocator(pool).extent_sectors());
        if (take(area, true, chunks, pool, usable) || take(area, false, extents, pool, usable)) return area;
    }
    throw Objection(no_space, "no online managed mdisk has room for a bitmap of {} KiB; add one to the pool",
                    sectors * sector_bytes / 1024);
}

CopyPlan Draft::make_copy(const Plan& plan, const CopyRequest& request) {
    CopyPlan copy{.id = with_.new_serial(), .pool = request.pool, .image_mdisk = request.image_mdisk};
    copy.placement.block_bytes = plan.block_bytes;
    if (copy.image_mdisk != 0) {
        if (request.thin) throw Objection(unsuitable, "an image cannot be thin; leave out the thin options");
        copy.placement.sectors = plan.sectors;
        return copy;
    }
    copy.extent_sectors = books_.allocator(copy.pool).extent_sectors();
    copy.placement.stamp = new_stamp();
    Thin& thin = copy.placement.thin = request.thin;
    thin.ceiling_id = thin.ceiling = 0;  // The request may be modelled on a copy that is giving space back.
    if (thin) {
        if (!std::has_single_bit(thin.grain_sectors) || thin.grain_sectors < mib_sectors / 32 ||
            thin.grain_sectors > std::min(mib_sectors / 4, copy.extent_sectors / 2))
            throw Objection(unsuitable, "a thin grain is 32, 64, 128 or 256 KiB");
        const ThinLayout layout(copy.extent_sectors, thin.grain_sectors);
        uint64_t extents =
            std::max<uint64_t>(1, layout.extents_for(std::min(thin.buffer_sectors, plan.sectors)));
        // A percentage of a huge vdisk may be more than the pool has, and it can grow anyway.
        if (const uint64_t free = books_.allocator(copy.pool).free_extents();
            thin.autoexpand && extents > free) {
            extents = std::max<uint64_t>(1, free / 16);
            thin.buffer_sectors = extents * layout.extent_grains() * thin.grain_sectors;
        }
        add_extents(copy, extents, request.mdisks);
    }
    grow(copy, plan.sectors, request.mdisks);
    return copy;
}

void Draft::provide_logs(Plan& plan) {
    const bool first = std::ranges::all_of(plan.copies, &Placement::empty, &CopyPlan::log);
    const bool needed = plan.copies.size() > 1;
    if (!needed || first || plan.sectors > plan.region_sectors * log_pages * log_page_regions) {
        for (CopyPlan& copy : plan.copies) shed(plan, std::exchange(copy.log, {}));
        plan.region_sectors = needed ? region_sectors_for(plan.sectors) : 0;
    }
    for (CopyPlan& copy : plan.copies) {
        if (!needed || !copy.log.empty()) continue;
        copy.log = make_area(log_pages, copy, plan);
        copy.log_is_first = first;
    }
}

void Draft::shed(Plan& plan, const Placement& piece) {
    if (piece.empty()) return;
    Placement& runs = plan.shed.emplace_back().what.placement;
    runs.extents = piece.extents;
    runs.map_chunks = piece.map_chunks;
}

void Draft::begin_era(CopyPlan& copy) {
    if (copy.image_mdisk != 0) return;
    const uint64_t first_page = ManagedDisk::page_room(copy.placement, copy.extent_sectors);
    std::erase_if(copy.placement.eras, [first_page](const Era& era) { return era.first_page >= first_page; });
    copy.placement.eras.push_back({first_page, new_stamp()});
}

}  // namespace svc::vdisk
