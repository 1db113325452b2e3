// StorageAdmin: drawing commands and their subjects, and seeing the work to its end.
#include "tests/sim/storage_admin.h"

#include "tests/sim/plan_text.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

using vdisk::CopyPlan;
using vdisk::Draft;
using vdisk::FlashPlan;
using Phase = FlashPlan::Phase;

const Counter emptied("layers", "an mdisk was emptied");

template <class T, class Filter>
const T* pick_among(const std::vector<const T*>& all, const Filter& filter) {
    std::vector<const T*> fitting;
    for (const T* each : all)
        if (filter(*each)) fitting.push_back(each);
    if (fitting.empty() || one_in(12)) fitting = all;
    return fitting.empty() ? nullptr : fitting[below(fitting.size())];
}

bool is_finished(const vdisk::Plan& plan, uint64_t extent_sectors) {
    const auto is_settled = [&](const CopyPlan& copy) {
        const vdisk::Placement& placement = copy.placement;
        const bool is_plain = !placement.thin && copy.image_mdisk == 0;
        return copy.in_sync && !copy.leaving() && placement.thin.ceiling_id == 0 &&
               (plan.copies.size() > 1 || copy.log.empty()) &&
               (!is_plain || vdisk::units_in(placement.extents) == divide_up(plan.sectors, extent_sectors));
    };
    return !plan.is_migrating() && !plan.is_trimming() && plan.shed.empty() &&
           std::ranges::all_of(plan.copies, is_settled);
}

}  // namespace

StorageAdmin::StorageAdmin(Site& site) : site_(site), management_(site.management) {
    if (!site.plan.layered) return;
    using Self = StorageAdmin;
    // A few kinds, each many times, go deeper than all of them at once.
    const auto offer = [this](std::initializer_list<Command> commands) {
        for (const Command command : commands) chosen_.insert(chosen_.end(), one_of({0, 1, 1, 3}), command);
    };
    while (chosen_.empty()) {
        if (!one_in(3)) {
            offer({&Self::copy_once, &Self::copy_once, &Self::copy_many, &Self::copy_group, &Self::restore,
                   &Self::start_again, &Self::start_again, &Self::stop_flash, &Self::change_flash_rate,
                   &Self::remove_flash});
        }
        mirrors_ = site.plan.pools > 1 && one_in(2);
        if (mirrors_)
            offer({&Self::add_copy, &Self::add_copy, &Self::drop_copy, &Self::split_copy, &Self::convert,
                   &Self::change_rates});
        if (one_in(2))
            offer({&Self::migrate, &Self::migrate, &Self::move_extents, &Self::empty_mdisk,
                   &Self::pause_migration, &Self::cancel_migration, &Self::change_rates});
        if (one_in(2))
            offer({&Self::create_another, &Self::remove, &Self::expand, &Self::shrink, &Self::change_thin});
    }
    if (one_in(4)) chosen_.push_back(&Self::add_space);
}

void StorageAdmin::give_command() {
    end_emptying();
    (this->*chosen_[below(chosen_.size())])();
}

const vdisk::Plan& StorageAdmin::pick_vdisk(const Filter& filter) const {
    std::vector<const vdisk::Plan*> all;
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (record.fate == VdiskRecord::Fate::stays) all.push_back(&record.plan);
    return *pick_among(all, filter);
}

const FlashPlan* StorageAdmin::pick_flash(const std::function<bool(const FlashPlan&)>& filter) const {
    std::vector<const FlashPlan*> all;
    for (const auto& [serial, flash] : site_.etcd.versions.back().flashes) all.push_back(&flash);
    return pick_among(all, filter);
}

void StorageAdmin::change_vdisk(const char* what, const Filter& filter, const PlanSteps& steps) {
    const vdisk::Plan& plan = pick_vdisk(filter);
    management_.change(fmt::format("{} vdisk {}", what, plan.serial),
                       [&](Draft& draft, Configuration&) { steps(draft, plan); });
}

void StorageAdmin::change_flash(const char* what, const FlashPlan* flash, const FlashSteps& steps) {
    if (flash == nullptr) return;
    management_.change(fmt::format("{} mapping {}", what, flash->serial),
                       [&](Draft& draft, Configuration&) { steps(draft, *flash); });
}

// The slow ones last through faults.
uint32_t StorageAdmin::draw_rate() {
    return one_of({0U, 1U, 20U, 40U, vdisk::default_rate, vdisk::max_rate});
}

void StorageAdmin::end_emptying() {
    std::erase_if(management_.emptying, [this](uint64_t mdisk) {
        bool in_use = false;
        for (const auto& [serial, record] : site_.etcd.configuration()) {
            const vdisk::Plan& plan = record.plan;
            if (std::ranges::count(plan.evacuations, mdisk, &vdisk::Evacuation::from) > 0 ||
                !plan.shed.empty())
                return false;
            in_use |= std::ranges::count(management_.catalog().mdisks_under(serial), mdisk) > 0;
        }
        if (!in_use) emptied();
        return true;
    });
}

void StorageAdmin::clear_the_way() {
    ended_ = true;
    management_.drop_ballast();
    management_.change("all work is hastened", [](Draft& draft, const Configuration& vdisks) {
        for (const auto& [serial, record] : vdisks) {
            if (record.plan.retired) continue;
            draft.edit_plan(serial, [](vdisk::Plan& plan) {
                plan.sync_rate = plan.migration_rate = vdisk::default_rate;
                plan.migration_paused = false;
                for (CopyPlan& copy : plan.copies)
                    copy.placement.thin.autoexpand = static_cast<bool>(copy.placement.thin);
            });
        }
        for (const auto& [serial, flash] : std::map(draft.catalog().flashes()))
            if (flash.rate != 0)
                draft.edit_flash(serial, [](FlashPlan& each) { each.rate = vdisk::default_rate; });
    });
}

std::string StorageAdmin::unfinished() {
    end_emptying();
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (!is_finished(record.plan, site_.plan.extent_sectors)) return describe(record.plan);
    for (const auto& [serial, flash] : management_.catalog().flashes())
        if (flash.is_link() && (flash.phase != Phase::copying || flash.rate != 0)) return describe(flash);
    return {};
}

}  // namespace svc::sim
