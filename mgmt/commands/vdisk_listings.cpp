// Listing vdisks and where they lie.
#include "cache/volume.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"

namespace svc::mgmt {
namespace {

struct VdiskView {
    std::string_view status() const { return online ? "online" : "offline"; }
    std::string_view type() const { return vdisk->image_mdisk != 0 ? "image" : "striped"; }
    std::string_view fast_write_state() const {
        if (vdisk->corrupt) return "corrupt";
        return dirty_pages > 0 ? "not_empty" : "empty";
    }

    const Vdisk* vdisk;
    bool online;
    uint64_t dirty_pages;
    uint64_t read_hits;
    uint64_t read_misses;
};

Row vdisk_row(const VdiskView& view, const Pool& pool) {
    const Vdisk& vdisk = *view.vdisk;
    Row row;
    row.add("id", vdisk.id)
        .add("name", vdisk.name)
        .add("IO_group_id", "0")
        .add("IO_group_name", io_group_name)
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

void add_vdisk_details(Row& row, const VdiskView& view) {
    const Vdisk& vdisk = *view.vdisk;
    row.add("preferred_node_id", node_id)
        .add("formatted", yes_no(vdisk.image_mdisk == 0))
        .add("cache", vdisk.cached ? "readwrite" : "none")
        .add("sync_rate", "")
        .add("throttle_id", "")
        .add("throttle_name", "")
        .add("IOPs_limit", "")
        .add("bandwidth_limit_MB", "")
        .add("volume_group_name", "")
        .add("cloud_backup_enabled", "no")
        .add("block_size", vdisk.placement.block_bytes)
        .add("weight", vdisk.weight)
        .add_capacity("dirty_capacity", view.dirty_pages * page_bytes)
        .add("read_hits", view.read_hits)
        .add("read_misses", view.read_misses);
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

Reply lsvdisk(Job& job, const Arguments& arguments) {
    const auto views = job.on_shard_each(chosen(job.config.vdisks, arguments), [&](const Vdisk& vdisk) {
        const cache::Volume& volume = job.storage().volume(vdisk.serial);
        return VdiskView{&vdisk, volume.online(), volume.dirty_pages(), volume.read_hits(),
                         volume.read_misses()};
    });
    std::vector<Row> rows;
    for (const VdiskView& view : views) {
        const Pool& pool = job.config.pools.at(view.vdisk->pool);
        rows.push_back(vdisk_row(view, pool));
        if (!wants_details(arguments)) continue;
        add_vdisk_details(rows.back(), view);
        rows.push_back(copy_row(view, pool, job.config.mdisks.find(view.vdisk->image_mdisk)));
    }
    return listing(arguments, std::move(rows));
}

// By mdisk serial. One that has only some of the vdisk's maps is there with 0.
std::map<uint64_t, uint64_t> count_extents(const Vdisk& vdisk, const Pool& pool) {
    if (vdisk.image_mdisk != 0) return {{vdisk.image_mdisk, divide_up(vdisk.bytes(), pool.extent_bytes)}};
    std::map<uint64_t, uint64_t> counts;
    for (const vdisk::StripedRun& run : vdisk.placement.extents)
        for (const auto& member : run.members) counts[member.mdisk] += run.rows;
    for (const vdisk::StripedRun& run : vdisk.placement.map_chunks)
        for (const auto& member : run.members) counts.try_emplace(member.mdisk, 0);
    return counts;
}

Reply lsvdiskextent(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        for (const auto& [serial, count] : count_extents(*vdisk, job.config.pools.at(vdisk->pool))) {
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

std::vector<Command> vdisk_listings() {
    return {
        {"lsvdisk",
         "List vdisks, or show one and then its copy.",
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
