// Moving extents and map chunks from one mdisk to another, a stretch at a time.
#include <algorithm>

#include "vdisk/draft.h"

namespace svc::vdisk {
namespace {

// At most this much is copied again after a crash, unless an extent is larger.
constexpr uint64_t max_move_sectors = 256 * mib_sectors;

StripedRuns Placement::*area_of(bool chunks) { return chunks ? &Placement::map_chunks : &Placement::extents; }

}  // namespace

std::vector<StripedRun> Draft::holdings_on(const Plan& plan, const Evacuation& evacuation,
                                           bool chunks) const {
    std::vector<StripedRun> pieces;
    const auto add = [&](const Placement& placement) {
        for (const StripedRun& run : placement.*area_of(chunks))
            for (const StripedRun::Member& member : run.members)
                if (member.mdisk == evacuation.from) pieces.push_back({{member}, run.rows});
    };
    if (evacuation.copy != 0) {
        const CopyPlan* copy = plan.find_copy(evacuation.copy);
        if (copy != nullptr && !chunks) add(copy->placement);
        return pieces;
    }
    for (const CopyPlan& copy : plan.copies) {
        add(copy.placement);
        add(copy.log);
    }
    for (const FlashPlan* flash : catalog_.flashes_onto(plan.serial)) add(flash->bitmap);
    add(plan.replica.log);
    return pieces;
}

std::vector<uint64_t> Draft::destinations(const Evacuation& evacuation) const {
    std::vector<uint64_t> named;
    if (evacuation.to != 0) named.push_back(evacuation.to);
    std::vector<uint64_t> mdisks = usable_mdisks(evacuation.to_pool, named);
    std::erase(mdisks, evacuation.from);
    return mdisks;
}

void Draft::evacuate(uint64_t vdisk, Evacuation evacuation) {
    Plan plan = live_plan(vdisk);
    const uint64_t from = evacuation.from;
    if (!books_.has_mdisk(from))
        throw Objection(unsuitable, "mdisk {} is not a managed mdisk, so it has no extents to move",
                        name(from));
    evacuation.to_pool = books_.pool_of(from);
    evacuation.moved = 0;
    if (const uint64_t to = evacuation.to;
        to != 0 && (to == from || !books_.has_mdisk(to) || books_.pool_of(to) != evacuation.to_pool))
        throw Objection(unsuitable, "extents move to another managed mdisk of their own pool, {}",
                        name(evacuation.to_pool));
    if (evacuation.copy != 0 && std::ranges::count(plan.evacuations, from, &Evacuation::from) > 0)
        throw Objection(wrong_state, "extents of vdisk {} are leaving mdisk {} already", name(vdisk),
                        name(from));

    const uint64_t held = units_in(holdings_on(plan, evacuation, false));
    if (evacuation.extents > held || (held == 0 && evacuation.copy != 0))
        throw Objection(unsuitable, "vdisk {} has {} extents on mdisk {}", name(vdisk), held, name(from));
    if (evacuation.extents == 0 || evacuation.copy == 0) evacuation.extents = held;
    const Allocator& space = books_.allocator(evacuation.to_pool);
    const std::vector<uint64_t> mdisks = destinations(evacuation);
    if (const uint64_t free = space.free_space(false).free_units(mdisks); free < evacuation.extents)
        throw Objection(no_space, "{} extents are to move, and {} are free there; add an mdisk to pool {}",
                        evacuation.extents, free, name(evacuation.to_pool));
    if (space.free_space(true).free_units(mdisks) < units_in(holdings_on(plan, evacuation, true)))
        throw Objection(no_space,
                        "the other mdisks of pool {} have no room for the maps of vdisk {}; add one",
                        name(evacuation.to_pool), name(vdisk));

    if (!plan.is_migrating()) plan.migration_paused = false;
    plan.evacuations.push_back(evacuation);
    put(plan);
    continue_evacuations(vdisk);
}

bool Draft::plan_move(Plan& plan, const Evacuation& evacuation, const StripedRun& piece, bool chunks) {
    const std::vector<uint64_t> mdisks = destinations(evacuation);
    if (mdisks.empty()) return false;
    const Allocator& space = books_.allocator(evacuation.to_pool);
    const FreeSpace& free = space.free_space(chunks);
    const uint64_t emptiest =
        *std::ranges::max_element(mdisks, {}, [&](uint64_t mdisk) { return free.free_units(mdisk); });
    const uint64_t unit_sectors = chunks ? map_chunk_sectors : space.extent_sectors();
    uint64_t count =
        std::min({piece.rows, divide_up(max_move_sectors, unit_sectors), free.free_units(emptiest)});
    if (evacuation.copy != 0) count = std::min(count, evacuation.extents - evacuation.moved);
    const auto runs = free.plan(count, {emptiest});
    if (!runs || runs->empty()) return false;
    plan.move = {with_.new_serial(), chunks, piece.members[0], runs->front().members[0], runs->front().rows};
    return true;
}

void Draft::continue_evacuations(uint64_t vdisk) {
    Plan plan = catalog_.plan(vdisk);
    // One that has nowhere to go lets the next go first, which may be what it is waiting for.
    for (auto next = plan.evacuations.begin(); plan.move.id == 0 && next != plan.evacuations.end();) {
        const Evacuation& evacuation = *next;
        std::vector<StripedRun> pieces = holdings_on(plan, evacuation, false);
        const bool chunks = pieces.empty();
        if (chunks) pieces = holdings_on(plan, evacuation, true);
        const bool is_done =
            pieces.empty() || (evacuation.copy != 0 && evacuation.moved >= evacuation.extents);
        const bool has_destination = books_.pools().contains(evacuation.to_pool) &&
                                     (evacuation.to == 0 || books_.has_mdisk(evacuation.to));
        if (is_done || !has_destination)
            next = plan.evacuations.erase(next);
        else if (plan_move(plan, evacuation, pieces[0], chunks))
            std::rotate(plan.evacuations.begin(), next, next + 1);
        else
            ++next;
    }
    if (plan != catalog_.plan(vdisk)) put(plan);
}

void Draft::end_move(uint64_t vdisk, bool switched) {
    Plan plan = catalog_.plan(vdisk);
    const Move move = std::exchange(plan.move, {});
    const auto area = area_of(move.chunks);
    Update update;
    if (switched) {
        const auto replace = [&](Placement& placement) {
            replace_units(placement.*area, move.from, move.to, move.count);
        };
        const auto replace_all = [&](CopyPlan& copy) {
            replace(copy.placement);
            replace(copy.log);
        };
        std::ranges::for_each(plan.copies, replace_all);
        replace(plan.replica.log);
        std::ranges::for_each(plan.shed, replace_all, &Shed::what);
        for (const FlashPlan* flash : catalog_.flashes_onto(vdisk)) {
            FlashPlan moved = *flash;
            replace(moved.bitmap);
            if (moved != *flash) update.flashes[moved.serial] = moved;
        }
        if (!move.chunks && !move.cancelled && !plan.evacuations.empty())
            plan.evacuations[0].moved += move.count;
    }
    for (CopyPlan& copy : plan.copies) begin_era(copy);
    for (Shed& each : plan.shed)
        if (each.what.heir != 0) begin_era(each.what);
    Placement left;
    (left.*area).push_back({{switched ? move.from : move.to}, move.count});
    shed(plan, left);

    // In one step, as the bitmaps and the plan trade space.
    plan.shed.back().revision = ++plan.revision;
    update.plans[vdisk] = plan;
    apply(update);
}

void Draft::cancel_migration(uint64_t vdisk) {
    Plan plan = live_plan(vdisk);
    if (!plan.is_migrating()) throw Objection(wrong_state, "vdisk {} is not migrating", name(vdisk));
    plan.evacuations.clear();
    plan.move.cancelled = plan.move.id != 0;
    plan.migration_paused = false;
    if (const CopyPlan* migrant = plan.migrant())
        for (const CopyPlan& copy : plan.copies)
            if (copy.successor == migrant->id) copy_of(plan, migrant->id).successor = copy.id;
    put(plan);
}

// So that the old pool can go.
void Draft::move_bitmaps_home(Plan& plan, uint64_t left_pool) const {
    const CopyPlan& home = plan.copies[0];
    if (std::ranges::count(plan.copies, left_pool, &CopyPlan::pool) > 0 || usable_mdisks(home.pool).empty())
        return;
    std::set<uint64_t> mdisks;
    for (const FlashPlan* flash : catalog_.flashes_onto(plan.serial)) add_mdisks(mdisks, flash->bitmap);
    add_mdisks(mdisks, plan.replica.log);
    for (const uint64_t mdisk : mdisks) {
        if (!books_.has_mdisk(mdisk) || books_.pool_of(mdisk) != left_pool) continue;
        Evacuation evacuation{.from = mdisk, .to_pool = home.pool};
        evacuation.extents = units_in(holdings_on(plan, evacuation, false));
        const bool fits =
            books_.allocator(left_pool).extent_sectors() == books_.allocator(home.pool).extent_sectors();
        if (evacuation.extents == 0 || fits) plan.evacuations.push_back(evacuation);
    }
}

}  // namespace svc::vdisk
