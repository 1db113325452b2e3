// A snapshot as one thing: a thin vdisk, and the running mapping onto it.
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/flashcopy.h"
#include "mgmt/commands/vdisks.h"

namespace svc::mgmt {
namespace {

using vdisk::Draft;
using vdisk::FlashPlan;

// It has the snapshot's name, unless another mapping does.
FlashMap mapping_for(Job& job, const Vdisk& snapshot) {
    FlashMap map{job.config.flash_maps.unused(1).front()};
    map.serial = job.new_serial();
    if (!job.config.flash_maps.has_name(snapshot.name)) map.name = snapshot.name;
    return map;
}

// With the grain of the mapping, so that a copied grain takes no more space than its own.
vdisk::CopyRequest thin_request(Job& job, const Vdisk& source, const Arguments& arguments) {
    const Pool& pool = arguments.has("pool") ? job.config.pools.named(arguments.text("pool"))
                                             : job.config.pools.at(source.primary().pool);
    const uint64_t buffer_bytes =
        arguments.has("buffersize") ? share_of(arguments, "buffersize", source.bytes()) : 0;
    vdisk::Thin thin = growing_thin(arguments, source.bytes(), buffer_bytes);
    if (const auto others = job.catalog().flashes_at(source.serial);
        !others.empty() && !arguments.has("grainsize"))
        thin.grain_sectors = others.front()->grain_sectors;
    return {.pool = job.use(pool).serial, .thin = thin};
}

void withdraw(Job& job, uint64_t snapshot) {
    if (job.in_doubt()) return;
    job.lock_cluster();
    if (job.config.vdisks.contains(snapshot) && job.catalog().link_onto(snapshot) == nullptr)
        Drafting(job).commit([&](Draft& draft) { draft.retire(snapshot, true); });
}

Reply mksnapshot(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.vdisks.named(arguments.object()).serial);
    const Vdisk source = job.use(job.config.vdisks.named(arguments.object()));
    const vdisk::CopyRequest request = thin_request(job, source, arguments);
    Vdisk snapshot{job.new_object(job.config.vdisks, arguments), new_uid()};
    snapshot.snapshot_of = source.serial;
    snapshot.node = source.node;
    const FlashMap map = mapping_for(job, snapshot);
    Drafting drafting(job);
    drafting.put(snapshot);
    drafting.put(map);
    drafting.commit([&](Draft& draft) {
        draft.create(snapshot.serial, source.plan.block_bytes, source.plan.sectors, {request});
        draft.add_flash({.serial = map.serial,
                         .source = source.serial,
                         .target = snapshot.serial,
                         .grain_sectors = flash_grain_sectors(arguments),
                         .rate = 0});
        // If this node dies before the start, what it leaves must not pass for a snapshot.
        draft.edit_plan(snapshot.serial, [](vdisk::Plan& plan) { plan.incomplete = true; });
        draft.edit_flash(map.serial, [](FlashPlan& flash) { flash.phase = FlashPlan::Phase::stopped; });
        draft.prepare(map.serial, false);
    });
    try {
        start_when_ready(job, {snapshot.name, {map.serial}}, false);
    } catch (const Error&) {
        withdraw(job, snapshot.serial);
        throw;
    }
    return Reply::created("Volume", snapshot.id);
}

const FlashPlan* running_from(const vdisk::Catalog& catalog, uint64_t source) {
    for (const FlashPlan* flash : catalog.flashes_at(source))
        if (flash->source == source && flash->is_link()) return flash;
    return nullptr;
}

void check_discardable(const Job& job, const Vdisk& snapshot, bool force) {
    if (snapshot.snapshot_of == 0)
        throw Refusal(Code::unsuitable_object, "The vdisk {} is not a snapshot from mksnapshot; use rmvdisk",
                      snapshot.name);
    if (!job.config.mappings_to(snapshot).empty() && !force)
        throw Refusal(Code::vdisk_in_use, "The snapshot {} is mapped to a host; unmap it, or give -force",
                      snapshot.name);
    if (const FlashPlan* flash = running_from(job.catalog(), snapshot.serial))
        throw Refusal(Code::vdisk_in_use,
                      "The vdisk {} needs {}, by the mapping {}; let that finish, or remove it first",
                      job.config.vdisks.at(flash->target).name, snapshot.name,
                      job.config.flash_maps.at(flash->serial).name);
    if (snapshot.has_image())
        throw Refusal(Code::unsuitable_object, "The vdisk {} has a copy in image mode; use rmvdisk",
                      snapshot.name);
}

Reply rmsnapshot(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.vdisks.named(arguments.object()).serial);
    Vdisk snapshot = job.take(job.config.vdisks.named(arguments.object()));
    check_discardable(job, snapshot, arguments.has("force"));
    const FlashPlan* link = job.catalog().link_onto(snapshot.serial);
    Drafting drafting(job);
    if (link == nullptr || job.catalog().children(snapshot.serial, link->serial).empty()) {
        drafting.commit([&](Draft& draft) { draft.retire(snapshot.serial, true); });
        await_release(job, {snapshot});
    } else {
        snapshot.discarded = true;
        drafting.put(snapshot);
        for (const Mapping& mapping : job.config.mappings_to(snapshot)) drafting.transaction.erase(mapping);
        drafting.commit([map = link->serial](Draft& draft) { draft.stop(map); });
    }
    return Reply().following("removal", snapshot.serial);
}

}  // namespace

void retire_discarded_snapshots(Job& job) {
    const auto is_due = [&job](uint64_t serial) {
        return !job.is_claimed(job.config.vdisks.at(serial)) && !is_starting_near(job.catalog(), serial) &&
               job.catalog().link_onto(serial) == nullptr && running_from(job.catalog(), serial) == nullptr;
    };
    if (std::ranges::none_of(job.config.discarded_vdisks, is_due)) return;
    job.lock_cluster();
    Drafting(job).commit([&](Draft& draft) {
        for (const uint64_t serial : job.config.discarded_vdisks)
            if (is_due(serial)) draft.retire(serial, true);
    });
}

std::vector<Command> snapshot_commands() {
    return {
        {"mksnapshot",
         "Take a snapshot of a vdisk. This makes a thin vdisk and a mapping onto it, both of that name, and "
         "starts "
         "the mapping.",
         Role::administrator,
         {{"name", "NAME", "By default `vdisk` and a number."},
          {"pool", "POOL", "Where the data that changes is kept; by default in the vdisk's own pool."},
          {"buffersize", "N%|SIZE", "The space that it keeps free for that; by default as little as it can."},
          flash_grain_option},
         {"VDISK"},
         mksnapshot},
        {"rmsnapshot",
         "Remove a snapshot and its mapping. If older snapshots need its data, it goes once they have that.",
         Role::administrator,
         {{"force", "", "Even if it is mapped to a host."}, wait_option},
         {"SNAPSHOT"},
         rmsnapshot},
    };
}

}  // namespace svc::mgmt
