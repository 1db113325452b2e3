#include "tests/sim/witness.h"

#include "tests/sim/plan_text.h"

namespace svc::sim {
namespace {

using vdisk::CopyPlan;
using vdisk::FlashPlan;
using Phase = FlashPlan::Phase;

const Counter thin_grew("layers", "a thin copy was given extents");
const Counter thin_shrank("layers", "a thin copy gave extents back");
const Counter trimmed("layers", "a vdisk shrank");
const Counter started("layers", "a FlashCopy started");
const Counter group_started("layers", "a FlashCopy started with others of its group");
const Counter sibling_started("layers", "a FlashCopy started beside two others of its source");
const Counter cascade_started("layers", "a FlashCopy started from another's target");
const Counter refresh_started("layers", "a FlashCopy started incrementally");
const Counter restore_started("layers", "a FlashCopy started as a restore");
const Counter start_refused("layers", "a FlashCopy failed to start");
const Counter finished("layers", "a FlashCopy finished");
const Counter stopped("layers", "a FlashCopy stopped");
const Counter broke("layers", "a FlashCopy's target could not take a grain");
const Counter cleaned("layers", "a FlashCopy was cleaned for those that depended on it");
const Counter salvaged("layers", "an incomplete target was brought online");
const Counter synced("layers", "a new copy came in sync");
const Counter went_stale("layers", "a copy went stale");
const Counter resynced("layers", "a stale copy came in sync again");
const Counter dropped_by_witness("layers", "a copy was dropped");
const Counter split("layers", "a copy was split off");
const Counter converted("layers", "a vdisk changed between thick and thin");
const Counter migrated("layers", "a copy moved to another pool");
const Counter left_image("layers", "a vdisk left image mode");
const Counter entered_image("layers", "a vdisk entered image mode");
const Counter migration_undone("layers", "a migration was undone");
const Counter extents_moved("layers", "extents moved");
const Counter chunks_moved("layers", "map chunks moved");

uint64_t extents_of(const CopyPlan& copy) { return vdisk::units_in(copy.placement.extents); }

}  // namespace

void Witness::on_findings(const vdisk::Findings& found) const {
    if (tracing()) say("  {}", describe(found));
    if (!catalog_.plans().contains(found.vdisk)) return;
    const FlashPlan* const link = catalog_.link_onto(found.vdisk);
    if (link != nullptr && found.marks.has(link->run, vdisk::mark::broken)) broke();
    if (link != nullptr && found.cleaned == link->serial && link->phase == Phase::stopping &&
        !catalog_.children(found.vdisk, link->serial).empty())
        cleaned();
    const vdisk::Move& move = catalog_.plan(found.vdisk).move;
    if (move.id != 0 && found.marks.has(move.id, vdisk::mark::switched))
        (move.chunks ? chunks_moved : extents_moved)();
}

void Witness::on_update(const vdisk::Update& update) {
    const vdisk::Catalog before = catalog_;
    catalog_.apply(update);
    for (const auto& [serial, plan] : update.plans) {
        if (tracing()) say("  {}", plan ? describe(*plan) : fmt::format("vdisk {} is erased", serial));
        if (!plan) continue;
        if (splits_.contains(serial) && !before.plans().contains(serial)) {
            split();
            splits_.at(serial).confirm(next_tick());
        }
        if (oracle_.has(serial))
            on_plan(before.plans().contains(serial) ? before.plan(serial) : *plan, *plan);
    }
    for (const auto& [serial, flash] : update.flashes) {
        if (tracing()) say("  {}", flash ? describe(*flash) : fmt::format("mapping {} is erased", serial));
        if (flash) on_flash(before.flashes().contains(serial) ? before.flash(serial) : FlashPlan{}, *flash);
    }
    note_who_may_stop();
}

void Witness::on_plan(const vdisk::Plan& old, const vdisk::Plan& plan) {
    Model& model = oracle_.of(plan.serial);
    model.ever_copied |= plan.copies.size() > 1;
    model.ever_moved |= plan.move.id != 0;
    model.may_be_incomplete |= plan.incomplete;
    for (const CopyPlan& copy : plan.copies) {
        model.ever_thin |= static_cast<bool>(copy.placement.thin);
        if (copy.heir == 0 || splits_.contains(copy.heir)) continue;
        oracle_.add(copy.heir);
        oracle_.begin_copy(splits_[copy.heir], plan.serial, copy.heir, plan.sectors);
    }
    for (const CopyPlan& copy : old.copies) on_copy(plan, copy, plan.find_copy(copy.id));

    if (old.is_trimming() && !plan.is_trimming()) trimmed();
    // A read that was under way may find zeros beyond the new end.
    if (plan.sectors < old.sectors)
        shrinks_.emplace(plan.serial,
                         model.sectors.begin_sweep(plan.sectors, old.sectors - plan.sectors, nullptr));
    if (plan.sectors > old.sectors) {
        while (const auto shrink = shrinks_.extract(plan.serial))
            model.sectors.writes[shrink.mapped()].given_up = next_tick();
        const uint32_t sweep = model.sectors.begin_sweep(old.sectors, plan.sectors - old.sectors, nullptr);
        model.sectors.writes[sweep].acknowledged = next_tick();
    }
    if (old.incomplete && !plan.incomplete && catalog_.link_onto(plan.serial) == nullptr) {
        salvaged();
        oracle_.begin_copy(others_.emplace_back(), 0, plan.serial, plan.sectors);
        others_.back().confirm(next_tick());
    }
}

void Witness::on_copy(const vdisk::Plan& plan, const CopyPlan& old, const CopyPlan* copy) {
    if (old.in_sync) once_in_sync_.insert(old.id);
    if (copy != nullptr) {
        if (old.in_sync && !copy->in_sync) went_stale();
        if (!old.in_sync && copy->in_sync) (once_in_sync_.contains(old.id) ? resynced : synced)();
        if (old.placement.thin && extents_of(*copy) > extents_of(old)) thin_grew();
        if (old.placement.thin && extents_of(*copy) < extents_of(old)) thin_shrank();
        return;
    }
    const CopyPlan* const successor = plan.find_copy(old.successor);
    if (old.migrant) return migration_undone();
    if (successor == nullptr || successor->number != old.number) dropped_by_witness();
    if (successor == nullptr) return;
    if (!old.placement.thin != !successor->placement.thin) converted();
    if (successor->number != old.number) return;
    if (old.image_mdisk != 0) left_image();
    if (successor->image_mdisk != 0) entered_image();
    if (old.pool != successor->pool) migrated();
}

void Witness::on_flash(const FlashPlan& old, const FlashPlan& flash) {
    if (old.phase == Phase::starting && flash.phase != Phase::starting) on_start_ended(old, flash);
    // A replica's start that is refused may be tried again in the same change.
    if (flash.phase == Phase::starting && (old.phase != Phase::starting || old.run != flash.run))
        oracle_.begin_copy(runs_[flash.run], flash.source, flash.target, catalog_.plan(flash.target).sectors);
    if (old.is_link() && flash.phase == Phase::idle && !flash.refused) finished();
    if (old.is_link() && flash.phase == Phase::stopped) stopped();
}

void Witness::on_start_ended(const FlashPlan& old, const FlashPlan& flash) {
    Instant& instant = runs_.at(old.run);
    if (flash.refused) {
        start_refused();
        if (!instant.refuse())
            fail("half a start: mapping {} was refused, and yet its run has shown", flash.serial);
        return;
    }
    for (const auto& [serial, other] : catalog_.flashes())
        if (other.run == old.run && other.phase == Phase::starting)
            fail("half a start: mapping {} has started, and {} has not", flash.serial, serial);
    instant.confirm(next_tick());
    started();
    const auto is_sibling = [&](const FlashPlan* other) {
        return other->is_link() && other->source == flash.source;
    };
    if (instant.sweeps.size() > 1) group_started();
    if (std::ranges::count_if(catalog_.flashes_at(flash.source), is_sibling) > 2) sibling_started();
    if (catalog_.link_onto(flash.source) != nullptr) cascade_started();
    if (old.previous_run != 0) refresh_started();
    if (old.restoring) restore_started();
}

// With healthy arrays, a target goes offline only if some target is stopped or runs out of space.
void Witness::note_who_may_stop() {
    for (const auto& [serial, flash] : catalog_.flashes()) {
        if (!flash.is_link() || (flash.phase != Phase::stopping && !oracle_.of(flash.target).ever_thin))
            continue;
        for (const uint64_t vdisk : catalog_.graph_of(flash.target))
            if (catalog_.link_onto(vdisk) != nullptr) oracle_.of(vdisk).may_be_incomplete = true;
    }
}

}  // namespace svc::sim
