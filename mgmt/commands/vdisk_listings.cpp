// Listing vdisks and where they lie.
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/throttles.h"
#include "mgmt/commands/vdisks.h"

namespace svc::mgmt {
namespace {

struct VdiskView {
    std::string_view status() const { return facts.online ? "online" : "offline"; }
    std::string_view type() const { return vdisk->primary().image_mdisk != 0 ? "image" : "striped"; }
    std::string_view fast_write_state() const {
        if (vdisk->corrupt) return "corrupt";
        if (facts.serial == 0) return vdisk->may_be_dirty() && !group_drained ? "not_empty" : "empty";
        return facts.dirty_pages > 0 ? "not_empty" : "empty";
    }

    const Vdisk* vdisk;
    VdiskFacts facts;  // Empty if no node serves it, or says who does.
    bool group_drained;
};

Row vdisk_row(const VdiskView& view, const Pool& pool) {
    const Vdisk& vdisk = *view.vdisk;
    Row row;
    row.add("id", vdisk.id)
        .add("name", vdisk.name)
        .add("IO_group_id", vdisk.io_group())
        .add("IO_group_name", io_group_name(vdisk.io_group()))
        .add("status", view.status())
        .add("mdisk_grp_id", pool.id)
        .add("mdisk_grp_name", pool.name)
        .add_capacity("capacity", vdisk.bytes())
        .add("type", view.type())
        .add("FC_id", "")
        .add("FC_name", "")
        .add("RC_id", "")
        .add("RC_name", "")
        .add("vdisk_UID", uid_text(vdisk))
        .add("fc_map_count", "0")
        .add("copy_count", "1")
        .add("fast_write_state", view.fast_write_state())
        .add("se_copy_count", "0")
        .add("RC_change", "no")
        .add("compressed_copy_count", "0")
        .add("parent_mdisk_grp_id", pool.id)
        .add("parent_mdisk_grp_name", pool.name)
        .add("formatting", "no")
        .add("encrypt", "no")
        .add("volume_id", vdisk.id)
        .add("volume_name", vdisk.name)
        .add("function", "");
    return row;
}

void add_vdisk_details(Row& row, const VdiskView& view, const Throttle* throttle) {
    const Vdisk& vdisk = *view.vdisk;
    row.add("preferred_node_id", vdisk.node)
        .add("owner_node_id", view.facts.owner != 0 ? std::to_string(view.facts.owner) : "")
        .add("formatted", yes_no(vdisk.primary().image_mdisk == 0))
        .add("cache", vdisk.cached ? "readwrite" : "none")
        .add("sync_rate", "");
    add_throttle_fields(row, throttle);
    row.add("volume_group_name", "")
        .add("cloud_backup_enabled", "no")
        .add("block_size", vdisk.plan.block_bytes)
        .add("weight", vdisk.weight)
        .add_capacity("dirty_capacity", view.facts.dirty_pages * page_bytes)
        .add("read_hits", view.facts.read_hits)
        .add("read_misses", view.facts.read_misses);
}

Row copy_row(const VdiskView& view, const Pool& pool, const Mdisk* image) {
    Row row;
    row.add("copy_id", "0")
        .add("status", view.status())
        .add("sync", "yes")
        .add("auto_delete", "no")
        .add("primary", "yes")
        .add("mdisk_grp_id", pool.id)
        .add("mdisk_grp_name", pool.name)
        .add("type", view.type())
        .add("mdisk_id", id_text(image))
        .add("mdisk_name", name_text(image))
        .add("fast_write_state", view.fast_write_state())
        .add_capacity("used_capacity", view.vdisk->bytes())
        .add_capacity("real_capacity", view.vdisk->bytes())
        .add_capacity("free_capacity", 0)
        .add("overallocation", "100")
        .add("autoexpand", "")
        .add("warning", "")
        .add("grainsize", "")
        .add("se_copy", "no")
        .add("easy_tier", "off")
        .add("compressed_copy", "no")
        .add("deduplicated_copy", "no");
    return row;
}

// For the groups that do not serve: whether etcd knows that the back end has all their writes.
std::set<uint32_t> drained_groups(Job& job, const std::map<uint64_t, VdiskFacts>& served,
                                  const Arguments& arguments) {
    std::set<uint32_t> groups;
    if (job.cluster() == nullptr || !job.cluster()->fault().empty()) return groups;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments))
        if (!served.contains(vdisk->serial)) groups.insert(vdisk->io_group());
    try {
        job.unlocked([&] {
            std::erase_if(groups, [&](uint32_t io_group) {
                return !job.cluster()->read_record(io_group).record.drained;
            });
        });
    } catch (const Error&) {
        groups.clear();
    }
    return groups;
}

Reply lsvdisk(Job& job, const Arguments& arguments) {
    auto facts = by_vdisk(survey_vdisks(job, arguments, Question::Topic::vdisks), &Report::vdisks);
    std::erase_if(facts, [](const auto& entry) { return entry.second.owner == 0; });
    const std::set<uint32_t> drained = drained_groups(job, facts, arguments);
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        const VdiskView view{vdisk, facts[vdisk->serial], drained.contains(vdisk->io_group())};
        const Pool& pool = job.config.pools.at(view.vdisk->primary().pool);
        rows.push_back(vdisk_row(view, pool));
        if (!wants_details(arguments)) continue;
        add_vdisk_details(rows.back(), view, job.config.throttle_of(vdisk->serial));
        rows.push_back(copy_row(view, pool, job.config.mdisks.find(view.vdisk->primary().image_mdisk)));
    }
    return listing(arguments, std::move(rows));
}

// By mdisk serial. One that has only some of the vdisk's maps is there with 0.
std::map<uint64_t, uint64_t> count_extents(const Vdisk& vdisk, const Pool& pool) {
    if (vdisk.primary().image_mdisk != 0)
        return {{vdisk.primary().image_mdisk, divide_up(vdisk.bytes(), pool.extent_bytes)}};
    std::map<uint64_t, uint64_t> counts;
    for (const vdisk::StripedRun& run : vdisk.primary().placement.extents)
        for (const auto& member : run.members) counts[member.mdisk] += run.rows;
    for (const vdisk::StripedRun& run : vdisk.primary().placement.map_chunks)
        for (const auto& member : run.members) counts.try_emplace(member.mdisk, 0);
    return counts;
}

Reply lsvdiskextent(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        for (const auto& [serial, count] :
             count_extents(*vdisk, job.config.pools.at(vdisk->primary().pool))) {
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

}  // namespace

std::vector<Report> survey_vdisks(Job& job, const Arguments& arguments, Question::Topic topic) {
    if (!arguments.operand()) return job.survey(job.nodes(), {topic});
    const Vdisk& vdisk = job.config.vdisks.named(arguments.object(), Code::no_such_object);
    return job.survey(job.nodes_in(vdisk.io_group()), {topic, vdisk.serial});
}

std::vector<Command> vdisk_listings() {
    return {
        {"lsvdisk",
         "List vdisks, or show one and then its copy. One that no node serves is `offline`, and `not_empty` "
         "unless its group is known to have drained.",
         Role::monitor,
         {},
         {"VDISK", Need::optional},
         lsvdisk},
        {"lsvdiskextent",
         "List the mdisks that a vdisk lies on, with its extents on each.",
         Role::monitor,
         {},
         {"VDISK", Need::optional},
         lsvdiskextent},
    };
}

}  // namespace svc::mgmt
