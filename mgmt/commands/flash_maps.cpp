// Making, changing and removing FlashCopy mappings and consistency groups.
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/flashcopy.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using vdisk::Draft;
using vdisk::FlashPlan;

constexpr std::chrono::seconds flash_stop_patience{60};

void apply_rates(FlashPlan& flash, const Arguments& arguments) {
    flash.rate = rate_from(arguments, "copyrate", flash.rate);
    flash.clean_rate = rate_from(arguments, "cleanrate", flash.clean_rate);
}

// As on SVC, 0 stands for no group, and so no group has that id.
uint64_t group_from(Job& job, const Arguments& arguments) {
    const std::string typed = arguments.text_or("consistgrp", "0");
    return typed == "0" ? 0 : job.use(job.config.flash_groups.named(typed)).serial;
}

void check_is_users(const FlashMap& map) {
    if (map.plan.controlled)
        throw Refusal(Code::vdisk_in_use,
                      "The mapping {} belongs to a remote copy relationship, which runs it", map.name);
}

Reply mkfcmap(Job& job, const Arguments& arguments) {
    FlashPlan flash{.source = job.use(job.config.vdisks.named(arguments.text("source"))).serial,
                    .target = job.use(job.config.vdisks.named(arguments.text("target"))).serial,
                    .group = group_from(job, arguments),
                    .grain_sectors = flash_grain_sectors(arguments),
                    .incremental = arguments.has("incremental"),
                    .autodelete = arguments.has("autodelete")};
    arguments.refuse_together("incremental", "autodelete");
    apply_rates(flash, arguments);
    const FlashMap map{job.new_object(job.config.flash_maps, arguments)};
    flash.serial = map.serial;
    Drafting drafting(job);
    drafting.put(map);
    drafting.commit([&](Draft& draft) { draft.add_flash(flash); });
    return Reply::created("FlashCopy Mapping", map.id);
}

Reply chfcmap(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    FlashMap map = job.take(job.config.flash_maps.named(arguments.object()));
    check_is_users(map);
    const uint64_t group = arguments.has("consistgrp") ? group_from(job, arguments) : map.plan.group;
    apply_name(map, job.config.flash_maps, arguments);
    const std::string autodelete = arguments.text_or("autodelete", "");
    Drafting drafting(job);
    drafting.put(map);
    drafting.commit([&](Draft& draft) {
        draft.set_group(map.serial, group);
        draft.edit_flash(map.serial, [&](FlashPlan& flash) {
            apply_rates(flash, arguments);
            if (!autodelete.empty()) flash.autodelete = autodelete == "on";
        });
        // Whoever waits for it to go must not depend on whether it finished a moment ago.
        const bool is_copied = map.plan.phase == FlashPlan::Phase::idle && map.plan.run != 0;
        if (autodelete == "on" && is_copied && !map.plan.prepared) draft.remove_flash(map.serial, false);
    });
    const FlashMap* now = job.config.flash_maps.find(map.serial);
    return now != nullptr && now->plan.rate > 0 ? Reply().following("flashcopy", map.serial) : Reply();
}

Reply rmfcmap(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.flash_maps.named(arguments.object()).serial);
    const FlashMap map = job.take(job.config.flash_maps.named(arguments.object()));
    check_is_users(map);
    const bool force = arguments.has("force");
    if (force && map.plan.is_link()) {
        stop_run(job, {map.name, {map.serial}}, true);
        const auto has_stopped = [&] {
            const FlashMap* now = job.config.flash_maps.find(map.serial);
            return now == nullptr || !now->plan.is_link();
        };
        if (!job.await(has_stopped, flash_stop_patience))
            throw Error(
                "The mapping {0} is still handing its data to others; run this again after stopfcmap -wait "
                "{0}",
                map.name);
        job.lock_cluster();
        await_starts(job, map.serial);
        if (!job.config.flash_maps.contains(map.serial)) return {};
    }
    Drafting(job).commit([&](Draft& draft) { draft.remove_flash(map.serial, force); });
    return {};
}

Reply mkfcconsistgrp(Job& job, const Arguments& arguments) {
    const FlashGroup group{job.new_object(job.config.flash_groups, arguments), arguments.has("autodelete")};
    job.commit(Transaction().put(group));
    return Reply::created("FlashCopy Consistency Group", group.id);
}

Reply chfcconsistgrp(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    FlashGroup group = job.take(job.config.flash_groups.named(arguments.object()));
    apply_name(group, job.config.flash_groups, arguments);
    if (arguments.has("autodelete")) group.autodelete = arguments.text("autodelete") == "on";
    job.commit(Transaction().put(group));
    return {};
}

Reply rmfcconsistgrp(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.flash_groups.named(arguments.object()).serial);
    const FlashGroup& group = job.take(job.config.flash_groups.named(arguments.object()));
    if (!job.catalog().flashes_in(group.serial).empty() && !arguments.has("force"))
        throw Refusal(Code::wrong_state,
                      "The consistency group {} has mappings; give -force, and they go on by themselves",
                      group.name);
    Drafting drafting(job);
    drafting.transaction.erase(group);
    drafting.commit([&](Draft& draft) {
        for (const uint64_t map : vdisk::serials_of(draft.catalog().flashes_in(group.serial)))
            draft.edit_flash(map, [](FlashPlan& flash) { flash.group = 0; });
    });
    return {};
}

}  // namespace

uint32_t flash_grain_sectors(const Arguments& arguments) {
    if (!arguments.has("grainsize")) return 0;
    return static_cast<uint32_t>(arguments.number("grainsize", 64, 256) * kib / sector_bytes);
}

Subject flashcopy_commands() {
    const Option copy_rate{
        "copyrate", "N",
        "Of the background copy. With 0 there is none, and the target is a snapshot; 1 to 10 "
        "are 128 KiB/s, and each further ten, up to 150, double that. A new mapping has 50."};
    const Option clean_rate{
        "cleanrate", "N",
        "At which a stopping mapping hands data to those that depend on it, from 0 to 150. "
        "Less than 100 counts as 100."};
    const Option group{"consistgrp", "GROUP", "Its consistency group, or 0 for none."};
    const Option new_name{"name", "NAME", "The new name."};
    Subject subject{"FlashCopy", snapshot_commands()};
    subject.commands.insert(
        subject.commands.end(),
        {{"mkfcmap",
          "Make a FlashCopy mapping between two vdisks of one size and I/O group. Nothing is copied until it "
          "starts. The target takes the source's preferred node.",
          Role::administrator,
          {{"name", "NAME", "By default `fcmap` and a number."},
           {"source", "VDISK", "What is copied.", Need::required},
           {"target", "VDISK", "What is overwritten.", Need::required},
           copy_rate,
           clean_rate,
           {"incremental", "", "Each start after the first copies only what has changed on either vdisk."},
           {"autodelete", "", "The mapping goes once the target is a whole copy."},
           group,
           flash_grain_option},
          {},
          mkfcmap},
         {"chfcmap",
          "Change a mapping, running or not. A rate above 0 turns a snapshot into a clone.",
          Role::copy_operator,
          {new_name,
           copy_rate,
           clean_rate,
           {"autodelete", "on|off", "With `on`, a mapping that has finished its copy goes at once."},
           group,
           wait_option},
          {"MAPPING"},
          chfcmap},
         {"rmfcmap",
          "Remove a mapping. Both vdisks stay.",
          Role::administrator,
          {{"force", "", "Even if it has not finished. Its target comes online with parts missing."}},
          {"MAPPING"},
          rmfcmap},
         {"mkfcconsistgrp",
          "Make a consistency group, whose mappings start at one instant.",
          Role::administrator,
          {{"name", "NAME", "By default `fccstgrp` and a number."},
           {"autodelete", "", "The group goes with its last mapping."}},
          {},
          mkfcconsistgrp},
         {"chfcconsistgrp",
          "Change a consistency group.",
          Role::copy_operator,
          {new_name, {"autodelete", "on|off", "Whether it goes with its last mapping."}},
          {"GROUP"},
          chfcconsistgrp},
         {"rmfcconsistgrp",
          "Remove a consistency group.",
          Role::administrator,
          {{"force", "", "Even if it has mappings, which go on by themselves."}},
          {"GROUP"},
          rmfcconsistgrp}});
    for (const std::vector<Command>& more : {flash_run_commands(), flash_listings()})
        subject.commands.insert(subject.commands.end(), more.begin(), more.end());
    return subject;
}

}  // namespace svc::mgmt
