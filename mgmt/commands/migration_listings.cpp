// lsmigrate, and the progress of migrations for -wait.
#include "mgmt/commands/copies.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using vdisk::CopyPlan;
using vdisk::Evacuation;
using vdisk::Plan;

// A vdisk's move to a new copy, or that of its extents off one mdisk.
struct Migration {
    enum class Standing : uint8_t { running, queued, paused, stalled, cancelling, finishing };

    std::string_view type;
    const Vdisk* vdisk = nullptr;  // Null for the last step of an mdisk's removal.
    const CopyPlan* copy = nullptr;
    uint64_t source_mdisk = 0;
    uint64_t target_mdisk = 0;
    uint64_t target_pool = 0;
    uint64_t bytes = 0;
    uint32_t percent = 0;
    Standing standing = Standing::running;
};
using Standing = Migration::Standing;

// Its old copy has gone, but that space is not free yet. A migration's two copies share their number.
const CopyPlan* just_arrived(const Plan& plan) {
    for (const vdisk::Shed& shed : plan.shed)
        for (const CopyPlan& copy : plan.copies)
            if (shed.what.id != 0 && shed.what.heir == 0 && !shed.what.migrant &&
                shed.what.successor == copy.id && shed.what.number == copy.number)
                return &copy;
    return nullptr;
}

bool is_listed(const Plan& plan) { return plan.is_migrating() || just_arrived(plan) != nullptr; }

Standing standing_of(const Plan& plan, bool can_go_on) {
    if (plan.migration_paused || plan.migration_rate == 0) return Standing::paused;
    return can_go_on ? Standing::running : Standing::stalled;
}

Migration of_copy(const Vdisk& vdisk, const CopyPlan& copy, const VdiskFacts& facts) {
    const vdisk::CopyFacts state = copy_facts(facts, copy);
    Migration migration{.type = copy.image_mdisk != 0 ? "Migrate_to_Image" : "MDisk_Group_Migration",
                        .vdisk = &vdisk,
                        .copy = &copy,
                        .target_mdisk = copy.image_mdisk,
                        .target_pool = copy.pool,
                        .bytes = vdisk.bytes(),
                        .percent = state.progress,
                        .standing = standing_of(vdisk.plan, state.online)};
    if (!copy.migrant) migration.standing = Standing::finishing;
    if (copy.migrant && copy.leaving()) migration.standing = Standing::cancelling;
    return migration;
}

// Only the first of a plan's evacuations is under way.
Migration of_extents(const Job& job, const Vdisk& vdisk, const Evacuation& evacuation,
                     const VdiskFacts& facts) {
    const Plan& plan = vdisk.plan;
    const bool is_first = &evacuation == plan.evacuations.data();
    const uint64_t moving = is_first && !plan.move.chunks ? plan.move.count * facts.layers.move_progress : 0;
    const Mdisk* source = job.config.mdisks.find(evacuation.from);
    return {.type = "MDisk_Extents_Migration",
            .vdisk = &vdisk,
            .copy = plan.find_copy(evacuation.copy),
            .source_mdisk = evacuation.from,
            .target_mdisk = evacuation.to,
            .target_pool = evacuation.to_pool,
            .bytes = source != nullptr ? evacuation.extents * source->disk.extent_bytes : 0,
            .percent = static_cast<uint32_t>((100 * evacuation.moved + moving) /
                                             std::max<uint64_t>(evacuation.extents, 1)),
            .standing =
                is_first ? standing_of(plan, plan.move.id != 0 || is_letting_go(plan)) : Standing::queued};
}

// With no vdisk on its way off, it waits only for space to be let go of, or else for help.
Migration of_removal(const Job& job, const Mdisk& mdisk) {
    const auto stays = [&](const auto& entry) {
        const Plan& plan = entry.second.plan;
        return !is_letting_go(plan) &&
               std::ranges::binary_search(job.catalog().mdisks_under(plan.serial), mdisk.serial);
    };
    return {.type = "MDisk_Removal",
            .source_mdisk = mdisk.serial,
            .target_pool = mdisk.pool,
            .percent = 100,
            .standing = std::ranges::any_of(job.config.vdisks.by_id(), stays) ? Standing::stalled
                                                                              : Standing::finishing};
}

std::vector<Migration> survey(Job& job) {
    std::set<uint64_t> vdisks;
    for (const auto& [serial, plan] : job.catalog().plans())
        if (is_listed(plan)) vdisks.insert(serial);
    auto facts = facts_of(job, vdisks);
    std::vector<Migration> all;
    std::set<uint64_t> left_alone = job.config.emptying_mdisks;
    for (const auto& [id, vdisk] : job.config.vdisks.by_id()) {
        const Plan& plan = vdisk.plan;
        if (const CopyPlan* copy = plan.migrant() != nullptr ? plan.migrant() : just_arrived(plan))
            all.push_back(of_copy(vdisk, *copy, facts[vdisk.serial]));
        for (const Evacuation& evacuation : plan.evacuations) {
            all.push_back(of_extents(job, vdisk, evacuation, facts[vdisk.serial]));
            left_alone.erase(evacuation.from);
        }
        if (plan.move.cancelled)
            all.push_back({.type = "MDisk_Extents_Migration",
                           .vdisk = &vdisk,
                           .source_mdisk = plan.move.from.mdisk,
                           .target_mdisk = plan.move.to.mdisk,
                           .standing = Standing::cancelling});
    }
    for (const uint64_t mdisk : left_alone) all.push_back(of_removal(job, job.config.mdisks.at(mdisk)));
    return all;
}

Reply lsmigrate(Job& job, const Arguments& /*arguments*/) {
    constexpr std::array standings{"running", "queued", "paused", "stalled", "cancelling", "finishing"};
    std::vector<Row> rows;
    for (const Migration& each : survey(job)) {
        const Mdisk* source = job.config.mdisks.find(each.source_mdisk);
        rows.emplace_back()
            .add("migrate_type", each.type)
            .add("progress", std::min(each.percent, 99U))
            .add("migrate_source_vdisk_index", id_text(each.vdisk))
            .add("migrate_source_vdisk_copy_id",
                 each.copy != nullptr ? std::to_string(each.copy->number) : "")
            .add("migrate_source_mdisk", id_text(source))
            .add("migrate_target_mdisk", id_text(job.config.mdisks.find(each.target_mdisk)))
            .add("migrate_target_mdisk_grp", id_text(job.config.pools.find(each.target_pool)))
            .add("max_thread_count", "4")
            .add("vdisk_name", name_text(each.vdisk))
            .add("status", standings.at(static_cast<size_t>(each.standing)))
            .add("rate", each.vdisk != nullptr ? std::to_string(each.vdisk->plan.migration_rate) : "");
    }
    return Reply::list(std::move(rows));
}

Progress progress_of(const Migration& migration, const Object& object) {
    Progress progress = Progress::at(object, migration.percent, migration.bytes);
    if (migration.standing == Standing::paused)
        progress.pause(fmt::format("see resumemigrate {}", migration.vdisk->name));
    else if (migration.standing == Standing::stalled && migration.vdisk != nullptr)
        progress.pause("its destination is offline or full; see lsmdisk");
    else if (migration.standing == Standing::stalled)
        progress.fail("some data could not be moved; see lseventlog, and run rmmdisk -force again");
    else if (migration.standing == Standing::cancelling)
        progress.fail("it was cancelled, or met an error; see lseventlog");
    return progress;
}

}  // namespace

std::vector<Progress> migrations(Job& job, const Followed& followed) {
    std::vector<Progress> list;
    for (const Migration& each : survey(job)) {
        if (each.vdisk == nullptr) continue;
        // A new copy's work includes the maps that follow it out of the old pool.
        Object object = *each.vdisk;
        for (const CopyPlan& copy : each.vdisk->plan.copies)
            if (followed.contains(copy.id)) object.serial = copy.id;
        list.push_back(progress_of(each, object));
    }
    for (const uint64_t serial : followed)
        if (!job.config.vdisks.contains(serial) && vdisk_with_copy(job.config, serial) == nullptr)
            list.emplace_back(Progress{.object = {serial, 0, "the vdisk"}})
                .fail("it was cancelled, or the vdisk removed");
    return list;
}

std::vector<Progress> evacuations(Job& job, const Followed& followed) {
    std::vector<Progress> list;
    for (const Migration& each : survey(job))
        if (job.config.emptying_mdisks.contains(each.source_mdisk) &&
            (each.vdisk == nullptr || !followed.empty()))
            list.push_back(progress_of(each, job.config.mdisks.at(each.source_mdisk)));
    for (const uint64_t serial : followed) {
        const Mdisk* mdisk = job.config.mdisks.find(serial);
        if (mdisk == nullptr || mdisk->emptying) continue;
        if (mdisk->pool != 0) list.emplace_back(Progress{.object = *mdisk}).fail("it was cancelled");
        if (mdisk->awaits_release()) list.push_back({.object = *mdisk});
    }
    return list;
}

Command migration_listing() {
    return {
        "lsmigrate",
        "List the migrations that are under way. One leaves the list once its old space is free. Its "
        "`status` is "
        "`running`, `queued`, `paused`, `stalled` for want of a destination, `cancelling` or `finishing`.",
        Role::monitor,
        {},
        {},
        lsmigrate};
}

}  // namespace svc::mgmt
