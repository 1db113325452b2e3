// Listing FlashCopy mappings, their groups and their progress.
#include "mgmt/commands/flashcopy.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using vdisk::FlashPlan;
using Phase = FlashPlan::Phase;

// A group is in the last of these that any of its mappings is in.
enum class FlashState : uint8_t { empty, idle_or_copied, stopped, prepared, preparing, copying, stopping };

std::string_view state_text(FlashState state) {
    constexpr std::array names{"empty",     "idle_or_copied", "stopped", "prepared",
                               "preparing", "copying",        "stopping"};
    return names.at(static_cast<size_t>(state));
}

struct MapView {
    FlashState state() const {
        switch (map->plan.phase) {
            case Phase::starting: return FlashState::prepared;
            case Phase::copying: return FlashState::copying;
            case Phase::stopping: return FlashState::stopping;
            case Phase::idle:
            case Phase::stopped: break;
        }
        if (map->plan.prepared) return facts.ready ? FlashState::prepared : FlashState::preparing;
        return map->plan.phase == Phase::idle ? FlashState::idle_or_copied : FlashState::stopped;
    }

    const FlashMap* map;
    vdisk::FlashFacts facts;
};

// Of the mappings that `wanted` takes, in the order of their ids. Other commands run first.
std::vector<MapView> view_maps(Job& job, const std::function<bool(const FlashPlan&)>& wanted) {
    std::set<uint64_t> targets;
    for (const auto& [serial, flash] : job.catalog().flashes())
        if (wanted(flash)) targets.insert(flash.target);
    auto facts = facts_of(job, targets);
    std::vector<MapView> views;
    for (const auto& [id, map] : job.config.flash_maps.by_id())
        if (wanted(map.plan)) views.push_back({&map, flash_facts(facts[map.plan.target], map.plan)});
    return views;
}

// The serial of the object that a listing names, or 0.
template <class T>
uint64_t named_serial(const Registry<T>& registry, const Arguments& arguments) {
    return arguments.operand() ? registry.named(arguments.object(), Code::no_such_object).serial : 0;
}

std::vector<MapView> view_chosen_maps(Job& job, const Arguments& arguments) {
    const uint64_t only = named_serial(job.config.flash_maps, arguments);
    std::vector<MapView> views =
        view_maps(job, [only](const FlashPlan& flash) { return only == 0 || flash.serial == only; });
    if (only != 0 && views.empty())
        throw Refusal(Code::no_such_object, "The mapping {} has just gone", arguments.object());
    return views;
}

// Those that read through this one, however indirectly.
std::vector<const FlashMap*> dependants_of(const Job& job, const FlashPlan& flash) {
    std::vector<const FlashMap*> found;
    for (std::vector<const FlashPlan*> pending{&flash}; !pending.empty();) {
        const FlashPlan* parent = pending.back();
        pending.pop_back();
        for (const FlashPlan* child : job.catalog().children(parent->target, parent->serial)) {
            found.push_back(&job.config.flash_maps.at(child->serial));
            pending.push_back(child);
        }
    }
    std::ranges::sort(found, {}, &FlashMap::id);
    return found;
}

// The mapping that goes the other way.
const FlashMap* partner_of(const Job& job, const FlashPlan& flash) {
    for (const FlashPlan* other : job.catalog().flashes_onto(flash.source))
        if (other->source == flash.target) return &job.config.flash_maps.at(other->serial);
    return nullptr;
}

std::string time_text(int64_t start_time) { return start_time == 0 ? "" : timestamp_text(start_time); }

Row map_row(const Job& job, const MapView& view, bool detailed) {
    const FlashPlan& flash = view.map->plan;
    const Vdisk& source = job.config.vdisks.at(flash.source);
    const Vdisk& target = job.config.vdisks.at(flash.target);
    const FlashGroup* group = job.config.flash_groups.find(flash.group);
    const FlashMap* partner = partner_of(job, flash);
    Row row;
    row.add("id", view.map->id)
        .add("name", view.map->name)
        .add("source_vdisk_id", source.id)
        .add("source_vdisk_name", source.name)
        .add("target_vdisk_id", target.id)
        .add("target_vdisk_name", target.name)
        .add("group_id", id_text(group))
        .add("group_name", name_text(group))
        .add("status", state_text(view.state()))
        .add("progress", view.facts.progress)
        .add("copy_rate", flash.rate)
        .add("clean_progress", view.facts.clean_progress)
        .add("incremental", on_off(flash.incremental))
        .add("partner_FC_id", id_text(partner))
        .add("partner_FC_name", name_text(partner))
        .add("restoring", yes_no(flash.restoring))
        .add("start_time", time_text(flash.start_time))
        .add("rc_controlled", yes_no(flash.controlled));
    if (detailed)
        row.add("autodelete", on_off(flash.autodelete))
            .add("grain_size", flash.grain_sectors * sector_bytes / kib)
            .add("clean_rate", flash.clean_rate)
            .add("difference", view.facts.difference)
            .add("dependent_mappings", dependants_of(job, flash).size());
    return row;
}

Reply lsfcmap(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const MapView& view : view_chosen_maps(job, arguments))
        rows.push_back(map_row(job, view, wants_details(arguments)));
    return listing(arguments, std::move(rows));
}

Reply lsfcmapprogress(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const MapView& view : view_chosen_maps(job, arguments))
        rows.emplace_back().add("id", view.map->id).add("progress", view.facts.progress);
    return Reply::list(std::move(rows));
}

Reply lsfcmapdependentmaps(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const FlashMap* map : dependants_of(job, chosen(job.config.flash_maps, arguments).front()->plan))
        rows.emplace_back().add("fc_id", map->id).add("fc_name", map->name);
    return Reply::list(std::move(rows));
}

Reply lsvdiskfcmappings(Job& job, const Arguments& arguments) {
    const uint64_t vdisk = named_serial(job.config.vdisks, arguments);
    std::vector<Row> rows;
    for (const auto& [id, map] : job.config.flash_maps.by_id())
        if (map.plan.source == vdisk || map.plan.target == vdisk)
            rows.emplace_back().add("id", id).add("name", map.name);
    return Reply::list(std::move(rows));
}

Row group_row(const FlashGroup& group, const std::vector<MapView>& members, bool detailed) {
    FlashState state = FlashState::empty;
    // Ansible starts a group that shows no time, which would fail once its clones have finished and gone.
    int64_t start_time = members.empty() ? group.start_time : 0;
    for (const MapView& view : members) {
        state = std::max(state, view.state());
        start_time = std::max(start_time, view.map->plan.start_time);
    }
    Row row;
    row.add("id", group.id)
        .add("name", group.name)
        .add("status", state_text(state))
        .add("autodelete", on_off(group.autodelete))
        .add("start_time", time_text(start_time))
        .add("owner_id", "")
        .add("owner_name", "");
    if (!detailed) return row;
    row.group_name = "mappings";
    for (const MapView& view : members)
        row.group.emplace_back().add("FC_mapping_id", view.map->id).add("FC_mapping_name", view.map->name);
    return row;
}

Reply lsfcconsistgrp(Job& job, const Arguments& arguments) {
    const uint64_t only = named_serial(job.config.flash_groups, arguments);
    const auto is_member = [only](const FlashPlan& flash) {
        return only == 0 ? flash.group != 0 : flash.group == only;
    };
    std::map<uint64_t, std::vector<MapView>> members;
    for (const MapView& view : view_maps(job, is_member)) members[view.map->plan.group].push_back(view);
    std::vector<Row> rows;
    for (const FlashGroup* group : chosen(job.config.flash_groups, arguments))
        rows.push_back(group_row(*group, members[group->serial], wants_details(arguments)));
    return listing(arguments, std::move(rows));
}

Progress progress_of(const Job& job, const MapView& view, uint32_t percent) {
    return Progress::at(*view.map, percent, job.config.vdisks.at(view.map->plan.target).bytes());
}

}  // namespace

std::vector<Progress> preparations(Job& job, const Followed& /*followed*/) {
    std::vector<Progress> list;
    for (const MapView& view : view_maps(job, &FlashPlan::prepared))
        if (view.state() == FlashState::preparing) list.push_back({.object = *view.map});
    return list;
}

std::vector<Progress> flash_copies(Job& job, const Followed& followed) {
    const auto is_listed = [&](const FlashPlan& flash) {
        if (followed.empty()) return flash.phase == Phase::copying && flash.rate > 0;
        return followed.contains(flash.serial) && flash.phase != Phase::idle;
    };
    std::vector<Progress> list;
    for (const MapView& view : view_maps(job, is_listed)) {
        const FlashPlan& flash = view.map->plan;
        Progress& progress = list.emplace_back(progress_of(job, view, view.facts.progress));
        if (flash.phase == Phase::stopping || flash.phase == Phase::stopped)
            progress.fail("it stopped before its target was whole; see lseventlog");
        else if (flash.rate == 0)
            progress.pause("its rate is 0; see chfcmap -copyrate");
    }
    return list;
}

std::vector<Progress> cleanings(Job& job, const Followed& /*followed*/) {
    std::vector<Progress> list;
    for (const MapView& view :
         view_maps(job, [](const FlashPlan& flash) { return flash.phase == Phase::stopping; }))
        list.push_back(progress_of(job, view, view.facts.clean_progress));
    return list;
}

std::vector<Command> flash_listings() {
    const Operand any_map{"MAPPING", Need::optional};
    return {
        {"lsfcmap",
         "List mappings, or show one. Its `status` is `idle_or_copied`, `preparing`, `prepared`, `copying`, "
         "`stopping` or `stopped`; `difference` is the percentage that its next start would copy.",
         Role::monitor,
         {},
         any_map,
         lsfcmap},
        {"lsfcmapprogress",
         "List how much each target holds itself, in percent.",
         Role::monitor,
         {},
         any_map,
         lsfcmapprogress},
        {"lsfcmapdependentmaps",
         "List the mappings whose targets read through this one's.",
         Role::monitor,
         {},
         {"MAPPING"},
         lsfcmapdependentmaps},
        {"lsvdiskfcmappings",
         "List the mappings that have a vdisk as source or target.",
         Role::monitor,
         {},
         {"VDISK"},
         lsvdiskfcmappings},
        {"lsfcconsistgrp",
         "List consistency groups, or show one with its mappings.",
         Role::monitor,
         {},
         {"GROUP", Need::optional},
         lsfcconsistgrp},
    };
}

}  // namespace svc::mgmt
