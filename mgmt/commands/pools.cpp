// Pools, and the mdisks in them.
#include "mgmt/commands/pools.h"

#include <algorithm>
#include <bit>

#include "mgmt/commands/copies.h"
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t min_extent_bytes = 16 * mib;
constexpr uint64_t max_extent_bytes = 8 * gib;
constexpr std::chrono::seconds lodger_patience{3};

uint64_t extent_size(const Arguments& arguments) {
    const uint64_t bytes = parse_size(arguments.text("ext"), mib).value_or(0);
    if (bytes < min_extent_bytes || bytes > max_extent_bytes || !std::has_single_bit(bytes))
        throw Refusal(Code::invalid_value, "-ext takes a power of two from 16 to 8192, in MiB, not \"{}\"",
                      arguments.text("ext"));
    return bytes;
}

void apply_warning(Pool& pool, const Arguments& arguments) {
    if (!arguments.has("warning")) return;
    std::string_view text = arguments.text("warning");
    if (text.ends_with('%')) text.remove_suffix(1);
    const auto percent = parse_number(trimmed(text));
    if (!percent || *percent > 100)
        throw Refusal(Code::invalid_value, "-warning takes a whole percentage from 0% to 100%, not \"{}\"",
                      arguments.text("warning"));
    pool.warning = static_cast<uint32_t>(*percent);
}

void check_extent_count(Job& job, const std::vector<Mdisk>& mdisks) {
    uint64_t extents = job.space().extents();
    for (const Mdisk& mdisk : mdisks) {
        const uint64_t own = layout_of(mdisk.disk).extents;
        if (own == 0)
            throw Refusal(Code::unsuitable_object,
                          "The mdisk {} has {}, too little for its maps and one extent of {} MiB", mdisk.name,
                          capacity_text(mdisk.disk.sectors * sector_bytes), mdisk.disk.extent_bytes / mib);
        extents += own;
    }
    if (extents > max_extents)
        throw Refusal(
            Code::limit_reached,
            "A system may have at most {} extents, and this would make {}; use a pool with a larger -ext",
            max_extents, extents);
}

// Those of -mdisk, as they will be in the pool.
std::vector<Mdisk> take_new_members(Job& job, const Pool& pool, const Arguments& arguments) {
    std::vector<Mdisk> mdisks;
    for (const std::string& name : arguments.list("mdisk")) {
        if (const Mdisk& named = job.config.mdisks.named(name); job.has_claimed(named))
            throw Refusal(Code::conflicting_options, "The mdisk {} is named twice", named.name);
        const auto [unmanaged, status] = take_unmanaged(job, name);
        Mdisk& mdisk = mdisks.emplace_back(*unmanaged);
        mdisk.pool = pool.serial;
        mdisk.disk.sectors = status.sectors;
        mdisk.disk.extent_bytes = pool.extent_bytes;
    }
    check_extent_count(job, mdisks);
    return mdisks;
}

// Labels the mdisks and commits them with what `finish` adds. If anything fails, they are handed back.
void manage(Job& job, std::vector<Mdisk>& mdisks, bool force,
            const std::function<void(Transaction&)>& finish) {
    std::vector<Mdisk> labelled;
    try {
        job.with_back_end([&](backend::Backend& back_end) {
            for (const Mdisk& mdisk : mdisks)
                if (const std::string content = force ? "" : back_end.probe(mdisk.serial); !content.empty())
                    throw Refusal(Code::unsuitable_object,
                                  "The mdisk {} holds {}; give -force to overwrite it, or import it with "
                                  "mkvdisk -vtype image",
                                  mdisk.name, content);
        });
        for (Mdisk& mdisk : mdisks) {
            check_lock(job);
            job.with_back_end([&](backend::Backend& back_end) {
                mdisk.disk = back_end.manage(mdisk.serial, mdisk.disk.extent_bytes);
            });
            labelled.push_back(as_unmanaged(mdisk));
        }
        check_extent_count(job, mdisks);
        Transaction transaction;
        finish(transaction);
        for (const Mdisk& mdisk : mdisks) transaction.put(mdisk);
        job.commit(transaction);
    } catch (const Error&) {
        release(job, labelled);
        throw;
    }
}

Reply mkmdiskgrp(Job& job, const Arguments& arguments) {
    Pool pool{job.new_object(job.config.pools, arguments), extent_size(arguments)};
    apply_warning(pool, arguments);
    std::vector<Mdisk> mdisks = take_new_members(job, pool, arguments);
    manage(job, mdisks, arguments.has("force"), [&](Transaction& transaction) {
        // Other pools may have been made during the wait.
        const Object label = job.new_object(job.config.pools, arguments);
        pool.id = label.id;
        pool.name = label.name;
        transaction.put(pool);
    });
    return Reply::created("MDisk Group", pool.id);
}

Reply addmdisk(Job& job, const Arguments& arguments) {
    const Pool& pool = job.use(job.config.pools.named(arguments.object()));
    std::vector<Mdisk> mdisks = take_new_members(job, pool, arguments);
    manage(job, mdisks, arguments.has("force"), [](Transaction&) {});
    return {};
}

Reply chmdiskgrp(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Pool pool = job.take(job.config.pools.named(arguments.object()));
    apply_name(pool, job.config.pools, arguments);
    apply_warning(pool, arguments);
    job.commit(Transaction().put(pool));
    return {};
}

void check_removable(const Pool& pool, const Vdisk& vdisk, bool force) {
    const auto& copies = vdisk.plan.copies;
    if (std::ranges::any_of(copies, [&](const vdisk::CopyPlan& copy) { return copy.pool != pool.serial; }))
        throw Refusal(Code::pool_in_use,
                      "The vdisk {0} lies in the pool {1} and in another; let its migration end, or use "
                      "rmvolumecopy -pool {1} {0}",
                      vdisk.name, pool.name);
    if (vdisk.has_image())
        throw Refusal(Code::pool_in_use,
                      "The pool {} has the image-mode vdisk {}; hand that back with rmvdisk first", pool.name,
                      vdisk.name);
    if (!force)
        throw Refusal(Code::pool_in_use,
                      "The pool {} still has vdisks, such as {}; remove them, or give -force to destroy them",
                      pool.name, vdisk.name);
}

// The first vdisk that has no copy in the pool and holds space there all the same; or null.
const Vdisk* find_lodger(const Job& job, const Pool& pool) {
    const auto is_there = [&](uint64_t mdisk) { return job.config.mdisks.at(mdisk).pool == pool.serial; };
    for (const auto& [id, vdisk] : job.config.vdisks.by_id())
        if (std::ranges::count(vdisk.plan.copies, pool.serial, &vdisk::CopyPlan::pool) == 0 &&
            std::ranges::any_of(job.catalog().mdisks_under(vdisk.serial), is_there))
            return &vdisk;
    return nullptr;
}

Reply rmmdiskgrp(Job& job, const Arguments& arguments) {
    // A copy that has just been dropped or has migrated is about to be free.
    if (const Pool named = job.config.pools.named(arguments.object()); find_lodger(job, named) != nullptr) {
        job.await([&] { return find_lodger(job, named) == nullptr; }, lodger_patience);
        job.lock_cluster();
    }
    const Pool pool = job.take(job.config.pools.named(arguments.object()));
    if (const Vdisk* lodger = find_lodger(job, pool))
        throw Refusal(Code::pool_in_use,
                      "The vdisk {} still has maps in the pool {}, or a former copy that its owner has yet "
                      "to let go of; see lsfcmap and lsnode",
                      lodger->name, pool.name);
    std::vector<Vdisk> vdisks;
    for (const Vdisk* vdisk : job.config.vdisks_of(pool)) {
        check_removable(pool, *vdisk, arguments.has("force"));
        vdisks.push_back(job.take(*vdisk));
    }
    // Change volumes can go only after their relationships.
    std::ranges::stable_partition(vdisks,
                                  [](const Vdisk& vdisk) { return static_cast<bool>(vdisk.plan.replica); });
    Drafting drafting(job);
    for (const Mdisk* mdisk : job.config.mdisks_of(pool)) drafting.put(as_unmanaged(job.take(*mdisk)));
    drafting.transaction.erase(pool);
    drafting.commit([&](vdisk::Draft& draft) {
        for (const Vdisk& vdisk : vdisks) draft.retire(vdisk.serial, true);
    });
    tell_partners_of_removal(job, vdisks);
    await_release(job, vdisks);
    return {};
}

Row pool_row(Job& job, const Pool& pool, const PoolUsage& usage, bool detailed) {
    const std::vector<const Mdisk*> mdisks = job.config.mdisks_of(pool);
    const bool offline = std::ranges::any_of(with_status(job, mdisks), [](const MdiskView& view) {
        return view.status.state == backend::MdiskState::offline;
    });
    Row row;
    row.add("id", pool.id)
        .add("name", pool.name)
        .add("status", offline ? "offline" : "online")
        .add("mdisk_count", mdisks.size())
        .add("vdisk_count", job.config.vdisks_of(pool).size())
        .add_capacity("capacity", usage.capacity)
        .add("extent_size", pool.extent_bytes / mib)
        .add_capacity("free_capacity", usage.free)
        .add_capacity("virtual_capacity", usage.virtual_capacity)
        .add_capacity("used_capacity", usage.used)
        .add_capacity("real_capacity", usage.real)
        .add("overallocation", usage.overallocation())
        .add("warning", pool.warning)
        .add("easy_tier", "off")
        .add("easy_tier_status", "inactive")
        .add("compression_active", "no")
        .add("parent_mdisk_grp_id", pool.id)
        .add("parent_mdisk_grp_name", pool.name)
        .add("type", "parent")
        .add("encrypt", "no")
        .add("site_id", "")
        .add("site_name", "")
        .add("data_reduction", "no")
        .add_capacity("reclaimable_capacity", 0);
    add_reduction_fields(row);
    if (detailed) add_tiers(row, usage);
    return row;
}

Reply lsmdiskgrp(Job& job, const Arguments& arguments) {
    const auto facts = facts_of_thin_vdisks(job);
    std::vector<Row> rows;
    for (const Pool* pool : chosen(job.config.pools, arguments))
        rows.push_back(pool_row(job, *pool, usage_of(job, *pool, facts), wants_details(arguments)));
    return listing(arguments, std::move(rows));
}

}  // namespace

PoolUsage& PoolUsage::operator+=(const PoolUsage& other) {
    capacity += other.capacity;
    free += other.free;
    virtual_capacity += other.virtual_capacity;
    real += other.real;
    used += other.used;
    return *this;
}

std::map<uint64_t, VdiskFacts> facts_of_thin_vdisks(Job& job) {
    std::set<uint64_t> thin;
    for (const auto& [serial, plan] : job.catalog().plans())
        for (const vdisk::CopyPlan& copy : plan.copies)
            if (copy.placement.thin) thin.insert(serial);
    if (thin.empty()) return {};
    return facts_of(job, thin);
}

PoolUsage usage_of(const Job& job, const Pool& pool, const std::map<uint64_t, VdiskFacts>& facts) {
    PoolUsage usage;
    for (const Mdisk* mdisk : job.config.mdisks_of(pool)) {
        const MdiskSpace space = job.space().of(*mdisk);
        usage += {space.capacity, space.free};
    }
    for (const Vdisk* vdisk : job.config.vdisks_of(pool)) {
        const auto known = facts.find(vdisk->serial);
        for (const vdisk::CopyPlan& copy : vdisk->plan.copies) {
            if (copy.pool != pool.serial) continue;
            const CopySpace space = space_of(copy, known != facts.end() ? known->second : VdiskFacts());
            usage += {.virtual_capacity = vdisk->bytes(), .real = space.real, .used = space.used};
        }
    }
    return usage;
}

void add_reduction_fields(Row& row) {
    for (const char* name :
         {"compression_virtual_capacity", "compression_compressed_capacity",
          "compression_uncompressed_capacity", "used_capacity_before_reduction",
          "used_capacity_after_reduction", "overhead_capacity", "deduplication_capacity_saving"})
        row.add_capacity(name, 0);
}

void add_tiers(Row& row, const PoolUsage& usage) {
    row.group_name = "tiers";
    for (const std::string_view tier : {"tier0_flash", "tier1_flash", "tier_enterprise", "tier_nearline"}) {
        const PoolUsage own = tier == mdisk_tier ? usage : PoolUsage();
        row.group.emplace_back()
            .add("tier", tier)
            .add_capacity("tier_capacity", own.capacity)
            .add_capacity("tier_free_capacity", own.free);
    }
}

Subject pool_commands() {
    const Option mdisks{"mdisk", "MDISK:...", "The mdisks.", Need::required};
    const Option warning{"warning", "N%",
                         "Raise an event when this much of it is given out; by default 0, for never."};
    const Option overwrite{
        "force", "", "Even an mdisk that holds a file system or another system's label, which is lost."};
    return {"Pools",
            {
                {"mkmdiskgrp",
                 "Make a pool.",
                 Role::administrator,
                 {{"name", "NAME", "By default `mdiskgrp` and a number."},
                  {"ext", "MIB", "The extent size: a power of two from 16 to 8192.", Need::required},
                  {"mdisk", "MDISK:...", "Its first mdisks."},
                  warning,
                  overwrite,
                  {"easytier", "on|off|auto", "Accepted for SVC's clients; there is one tier."},
                  {"encrypt", "no", "Accepted for SVC's clients; nothing is encrypted."},
                  {"datareduction", "no", "Likewise; nothing is compressed or deduplicated."}},
                 {},
                 mkmdiskgrp},
                {"addmdisk",
                 "Add mdisks to a pool.",
                 Role::administrator,
                 {mdisks, overwrite},
                 {"POOL"},
                 addmdisk},
                {"rmmdisk",
                 "Take mdisks out of a pool. Each is `unmanaged` once nothing lies on it.",
                 Role::administrator,
                 {mdisks,
                  {"force", "", "First move their data to the pool's other mdisks, in the background."},
                  migration_rate_option,
                  wait_option},
                 {"POOL"},
                 rmmdisk},
                {"chmdiskgrp",
                 "Rename a pool, or change its warning level.",
                 Role::administrator,
                 {{"name", "NAME", "The new name."}, warning},
                 {"POOL"},
                 chmdiskgrp},
                {"rmmdiskgrp",
                 "Remove a pool, and make its mdisks unmanaged.",
                 Role::administrator,
                 {{"force", "", "Even if it has vdisks, which are unmapped and destroyed."}},
                 {"POOL"},
                 rmmdiskgrp},
                {"lsmdiskgrp", "List pools.", Role::monitor, {}, {"POOL", Need::optional}, lsmdiskgrp},
            }};
}

}  // namespace svc::mgmt
