// Listing which extents are whose.
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"

namespace svc::mgmt {
namespace {

// By mdisk serial. One that has only some of the copy's maps is there with 0.
std::map<uint64_t, uint64_t> count_extents(const Job& job, const vdisk::CopyPlan& copy) {
    std::set<uint64_t> mdisks;
    vdisk::add_mdisks(mdisks, copy.placement);
    vdisk::add_mdisks(mdisks, copy.log);
    std::map<uint64_t, uint64_t> counts;
    for (const uint64_t mdisk : mdisks) counts[mdisk] = 0;
    for (const vdisk::StripedRun& run : copy.placement.extents)
        for (const auto& member : run.members) counts[member.mdisk] += run.rows;
    if (copy.image_mdisk != 0)
        counts[copy.image_mdisk] =
            divide_up(copy.placement.sectors * sector_bytes, job.config.pools.at(copy.pool).extent_bytes);
    return counts;
}

std::map<uint64_t, uint64_t> count_extents(const Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    std::map<uint64_t, uint64_t> counts;
    for (const vdisk::CopyPlan* copy : chosen_copies(vdisk, arguments))
        for (const auto& [mdisk, count] : count_extents(job, *copy)) counts[mdisk] += count;
    return counts;
}

Reply lsvdiskextent(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        for (const auto& [serial, count] : count_extents(job, *vdisk, arguments)) {
            const Mdisk& mdisk = job.config.mdisks.at(serial);
            rows.emplace_back()
                .add("id", mdisk.id)
                .add("number_extents", count)
                .add("mdisk_name", mdisk.name)
                .add("vdisk_name", vdisk->name);
        }
    }
    return Reply::list(std::move(rows));
}

Reply lsvdiskmember(Job& job, const Arguments& arguments) {
    const Vdisk& vdisk = job.config.vdisks.named(arguments.object(), Code::no_such_object);
    std::vector<Row> rows;
    for (const auto& entry : count_extents(job, vdisk, arguments))
        rows.emplace_back().add("id", job.config.mdisks.at(entry.first).id);
    return Reply::list(std::move(rows));
}

template <bool with_counts>
Reply list_tenants(Job& job, const Arguments& arguments) {
    const Mdisk& mdisk = job.config.mdisks.named(arguments.object(), Code::no_such_object);
    std::vector<Row> rows;
    for (const auto& [id, vdisk] : job.config.vdisks.by_id()) {
        for (const vdisk::CopyPlan& copy : vdisk.plan.copies) {
            const std::map<uint64_t, uint64_t> counts = count_extents(job, copy);
            if (!counts.contains(mdisk.serial)) continue;
            Row& row = rows.emplace_back().add("id", id);
            if (with_counts) row.add("number_of_extents", counts.at(mdisk.serial));
            row.add("copy_id", copy.number).add("vdisk_name", vdisk.name);
        }
    }
    return Reply::list(std::move(rows));
}

Reply lsfreeextents(Job& job, const Arguments& arguments) {
    const Mdisk& mdisk = job.config.mdisks.named(arguments.object(), Code::no_such_object);
    const uint64_t free = job.space().of(mdisk).free;
    return Reply::details(
        {Row().add("id", mdisk.id).add("number_of_extents", free == 0 ? 0 : free / mdisk.disk.extent_bytes)});
}

}  // namespace

std::vector<Command> extent_listings() {
    return {
        {"lsvdiskextent",
         "List the mdisks that a vdisk lies on, with its extents on each.",
         Role::monitor,
         {copy_option},
         {"VDISK", Need::optional},
         lsvdiskextent},
        {"lsvdiskmember",
         "List the ids of the mdisks that a vdisk lies on.",
         Role::monitor,
         {copy_option},
         {"VDISK"},
         lsvdiskmember},
        {"lsmdiskextent",
         "List the vdisk copies on an mdisk, with the extents of each. One that has only maps there has 0.",
         Role::monitor,
         {},
         {"MDISK"},
         list_tenants<true>},
        {"lsmdiskmember",
         "List the vdisk copies on an mdisk.",
         Role::monitor,
         {},
         {"MDISK"},
         list_tenants<false>},
        {"lsfreeextents",
         "Show how many of an mdisk's extents are free.",
         Role::monitor,
         {},
         {"MDISK"},
         lsfreeextents},
    };
}

}  // namespace svc::mgmt
