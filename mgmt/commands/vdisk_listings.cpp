// Listing vdisks and their copies.
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/throttles.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/facts.h"
#include "vdisk/mdisk_layout.h"

namespace svc::mgmt {
namespace {

struct VdiskView {
    std::string_view status() const {
        if (!facts.online) return "offline";
        const auto is_online = [this](const vdisk::CopyPlan* copy) {
            return copy_facts(facts, *copy).online;
        };
        const std::vector<const vdisk::CopyPlan*> copies = listed_copies(*vdisk);
        return copies.size() == 1 || std::ranges::all_of(copies, is_online) ? "online" : "degraded";
    }
    std::string_view fast_write_state() const {
        if (vdisk->corrupt) return "corrupt";
        if (facts.serial == 0) return vdisk->may_be_dirty() && !group_drained ? "not_empty" : "empty";
        return facts.dirty_pages > 0 ? "not_empty" : "empty";
    }

    const Vdisk* vdisk;
    VdiskFacts facts;  // Empty if no node serves it, or says who does.
    bool group_drained;
};

std::string_view type_of(const vdisk::CopyPlan& copy) { return copy.image_mdisk != 0 ? "image" : "striped"; }

// SVC's way to point to none, one or several.
void add_reference(Row& row, std::string_view id, std::string_view name, size_t count, const Object* first) {
    row.add(id, count > 1 ? "many" : id_text(first)).add(name, count > 1 ? "many" : name_text(first));
}

Row vdisk_row(const Job& job, const VdiskView& view) {
    const Vdisk& vdisk = *view.vdisk;
    const std::vector<const vdisk::CopyPlan*> copies = listed_copies(vdisk);
    const Pool& pool = job.config.pools.at(copies.front()->pool);
    std::vector<const FlashMap*> maps;
    for (const vdisk::FlashPlan* flash : job.catalog().flashes_at(vdisk.serial))
        if (!flash->controlled && (flash->source == vdisk.serial || flash->target == vdisk.serial))
            maps.push_back(&job.config.flash_maps.at(flash->serial));
    const auto is_thin = [](const vdisk::CopyPlan* copy) { return static_cast<bool>(copy->placement.thin); };
    const Relationship* relationship = relationship_of(job, vdisk);
    const bool is_change_volume = relationship != nullptr && !vdisk.plan.replica;
    Row row;
    row.add("id", vdisk.id)
        .add("name", vdisk.name)
        .add("IO_group_id", vdisk.io_group())
        .add("IO_group_name", io_group_name(vdisk.io_group()))
        .add("status", view.status());
    add_reference(row, "mdisk_grp_id", "mdisk_grp_name", copies.size(), &pool);
    row.add_capacity("capacity", vdisk.bytes())
        .add("type", copies.size() > 1 ? "many" : type_of(*copies.front()));
    add_reference(row, "FC_id", "FC_name", maps.size(), maps.empty() ? nullptr : maps.front());
    row.add("RC_id", id_text(relationship))
        .add("RC_name", name_text(relationship))
        .add("vdisk_UID", uid_text(vdisk))
        .add("fc_map_count", maps.size())
        .add("copy_count", copies.size())
        .add("fast_write_state", view.fast_write_state())
        .add("se_copy_count", std::ranges::count_if(copies, is_thin))
        .add("RC_change", yes_no(is_change_volume))
        .add("compressed_copy_count", "0");
    add_reference(row, "parent_mdisk_grp_id", "parent_mdisk_grp_name", copies.size(), &pool);
    row.add("formatting", "no")
        .add("encrypt", "no")
        .add("volume_id", vdisk.id)
        .add("volume_name", vdisk.name)
        .add("function", relationship == nullptr
                             ? ""
                             : fmt::format("{}{}", relationship->is_master ? "master" : "aux",
                                           is_change_volume ? "_change" : ""));
    return row;
}

void add_vdisk_details(Row& row, const VdiskView& view, const Throttle* throttle) {
    const Vdisk& vdisk = *view.vdisk;
    row.add("preferred_node_id", vdisk.node)
        .add("owner_node_id", view.facts.owner != 0 ? std::to_string(view.facts.owner) : "")
        .add("formatted", yes_no(vdisk.primary().image_mdisk == 0))
        .add("cache", vdisk.cached ? "readwrite" : "none")
        .add("sync_rate", vdisk.plan.sync_rate);
    add_throttle_fields(row, throttle);
    row.add("volume_group_name", "")
        .add("cloud_backup_enabled", "no")
        .add("block_size", vdisk.plan.block_bytes)
        .add("weight", vdisk.weight)
        .add_capacity("dirty_capacity", view.facts.dirty_pages * page_bytes)
        .add("read_hits", view.facts.read_hits)
        .add("read_misses", view.facts.read_misses);
}

// A copy that is not thin has all its space in use, and these fields empty.
void add_space_fields(Row& row, const Vdisk& vdisk, const vdisk::CopyPlan& copy, const VdiskFacts& facts) {
    const vdisk::Thin& thin = copy.placement.thin;
    CopySpace space = space_of(copy, facts);
    // SVC's clients take a copy for thick if this equals its size. Its map is space of the pool too.
    if (thin && space.real == vdisk.bytes())
        space.real += vdisk::units_in(copy.placement.map_chunks) * vdisk::map_chunk_sectors * sector_bytes;
    const auto if_thin = [&thin](const auto& value) { return thin ? fmt::format("{}", value) : ""; };
    row.add_capacity("used_capacity", space.used)
        .add_capacity("real_capacity", space.real)
        .add_capacity("free_capacity", space.real - space.used)
        .add("overallocation", space.real == 0 ? "" : std::to_string(100 * vdisk.bytes() / space.real))
        .add("autoexpand", if_thin(on_off(thin.autoexpand)))
        .add("warning", if_thin((100 * thin.warning_sectors + vdisk.plan.sectors / 2) / vdisk.plan.sectors))
        .add("grainsize", if_thin(thin.grain_sectors * sector_bytes / kib))
        .add("se_copy", yes_no(static_cast<bool>(thin)));
}

// For the groups that do not serve: whether etcd knows that the back end has all their writes.
std::set<uint32_t> drained_groups(Job& job, const std::map<uint64_t, VdiskFacts>& served,
                                  const Arguments& arguments) {
    std::set<uint32_t> groups;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments))
        if (!served.contains(vdisk->serial)) groups.insert(vdisk->io_group());
    return drained_among(job, std::move(groups));
}

Reply lsvdisk(Job& job, const Arguments& arguments) {
    auto facts = facts_for_listing(job, arguments);
    const std::set<uint32_t> drained = drained_groups(job, facts, arguments);
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        const VdiskView view{vdisk, facts[vdisk->serial], drained.contains(vdisk->io_group())};
        rows.push_back(vdisk_row(job, view));
        if (!wants_details(arguments)) continue;
        add_vdisk_details(rows.back(), view, job.config.throttle_of(vdisk->serial));
        const uint64_t open_to = vdisk->open_to;
        rows.back().add("allowed_partner", open_to == any_partner ? "any"
                                           : open_to == 0         ? ""
                                                                  : partner_name(job, open_to));
        for (const vdisk::CopyPlan* copy : listed_copies(*vdisk)) {
            add_copy_details(rows.emplace_back(), job, *vdisk, *copy, view.facts);
            rows.back().add("fast_write_state", view.fast_write_state());
        }
    }
    return listing(arguments, std::move(rows));
}

Reply lsvdiskaccess(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments))
        rows.emplace_back()
            .add("vdisk_id", vdisk->id)
            .add("vdisk_name", vdisk->name)
            .add("IO_group_id", vdisk->io_group())
            .add("IO_group_name", io_group_name(vdisk->io_group()));
    return Reply::list(std::move(rows));
}

}  // namespace

CopySpace space_of(const vdisk::CopyPlan& copy, const VdiskFacts& facts) {
    const vdisk::Placement& placement = copy.placement;
    if (!placement.thin) return {placement.sectors * sector_bytes, placement.sectors * sector_bytes};
    const uint64_t real = vdisk::units_in(placement.extents) * copy.extent_sectors * sector_bytes;
    return {std::min(real, copy_facts(facts, copy).used_sectors * sector_bytes), real};
}

void add_copy_details(Row& row, const Job& job, const Vdisk& vdisk, const vdisk::CopyPlan& copy,
                      const VdiskFacts& facts) {
    const vdisk::CopyFacts state = copy_facts(facts, copy);
    const Pool& pool = job.config.pools.at(copy.pool);
    const Mdisk* image = job.config.mdisks.find(copy.image_mdisk);
    const vdisk::CopyPlan* successor = vdisk.plan.find_copy(copy.successor);
    row.add("copy_id", copy.number)
        .add("status", state.online ? "online" : "offline")
        .add("sync", yes_no(state.in_sync))
        .add("auto_delete", yes_no(successor != nullptr && !successor->migrant))
        .add("primary", yes_no(copy.number == vdisk.primary().number))
        .add("mdisk_grp_id", pool.id)
        .add("mdisk_grp_name", pool.name)
        .add("type", type_of(copy))
        .add("mdisk_id", id_text(image))
        .add("mdisk_name", name_text(image));
    add_space_fields(row, vdisk, copy, facts);
    row.add("easy_tier", "off").add("compressed_copy", "no").add("deduplicated_copy", "no");
}

std::map<uint64_t, VdiskFacts> facts_for_listing(Job& job, const Arguments& arguments) {
    if (!arguments.operand()) return facts_of_all(job);
    return facts_of(job, {job.config.vdisks.named(arguments.object(), Code::no_such_object).serial});
}

std::vector<Report> survey_vdisks(Job& job, const Arguments& arguments, Question::Topic topic) {
    if (!arguments.operand()) return job.survey(job.nodes(), {topic});
    const Vdisk& vdisk = job.config.vdisks.named(arguments.object(), Code::no_such_object);
    return job.survey(job.nodes_in(vdisk.io_group()), {topic, vdisk.serial});
}

std::vector<Command> vdisk_listings() {
    return {
        {"lsvdisk",
         "List vdisks, or show one and then its copies. One that no node serves is `offline`, and "
         "`not_empty` "
         "unless its group is known to have drained. One with an offline copy is `degraded`.",
         Role::monitor,
         {},
         {"VDISK", Need::optional},
         lsvdisk},
        {"lsvdiskaccess",
         "List the I/O group through which hosts reach each vdisk. There is only one, and movevdisk changes "
         "it.",
         Role::monitor,
         {},
         {"VDISK", Need::optional},
         lsvdiskaccess},
    };
}

}  // namespace svc::mgmt
