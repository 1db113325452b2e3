// Making and changing vdisks.
#include "mgmt/commands/vdisks.h"

#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/progress.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/throttles.h"

namespace svc::mgmt {
namespace {

constexpr uint64_t max_vdisk_bytes = 256 * tib;
constexpr uint64_t max_weight = 10'000;
constexpr std::chrono::minutes drain_patience{5};
constexpr std::chrono::seconds recovery_patience{30};

void apply_weight(Vdisk& vdisk, const Arguments& arguments) {
    if (arguments.has("weight"))
        vdisk.weight = static_cast<uint16_t>(arguments.number("weight", 1, max_weight));
}

void check_size(const Vdisk& vdisk, uint64_t added_bytes) {
    if (added_bytes > max_vdisk_bytes - vdisk.bytes())
        throw Refusal(Code::limit_reached, "A vdisk may have at most {} TiB", max_vdisk_bytes / tib);
    if (added_bytes % vdisk.plan.block_bytes != 0)
        throw Refusal(Code::invalid_value, "{} bytes are not a whole number of the vdisk's {}-byte blocks",
                      added_bytes, vdisk.plan.block_bytes);
}

// Those of -mdisk, or else the pool's managed ones that can be reached.
std::vector<uint64_t> source_mdisks(Job& job, const Pool& pool, const Arguments& arguments) {
    std::set<uint64_t> serials;
    for (const std::string& name : arguments.list("mdisk")) {
        const Mdisk& mdisk = job.config.mdisks.named(name);
        if (mdisk.pool != pool.serial || mdisk.disk.mode != backend::MdiskMode::managed)
            throw Refusal(Code::unsuitable_object, "The mdisk {} is not a managed one of the pool {}",
                          mdisk.name, pool.name);
        serials.insert(mdisk.serial);
    }
    if (serials.empty()) {
        job.on_shard([&] {
            for (const Mdisk* mdisk : job.config.mdisks_of(pool))
                if (mdisk->disk.mode == backend::MdiskMode::managed &&
                    job.storage().backend().device(mdisk->serial).online())
                    serials.insert(mdisk->serial);
        });
    }
    if (serials.empty())
        throw Refusal(Code::no_space,
                      "The pool {} has no managed mdisk that is online; see lsmdisk and addmdisk", pool.name);
    return {serials.begin(), serials.end()};
}

vdisk::Placement plan_growth(Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    const uint64_t bytes = arguments.size();
    check_size(vdisk, bytes);
    const Pool& pool = job.config.pools.at(vdisk.primary().pool);
    const std::vector<uint64_t> mdisks = source_mdisks(job, pool, arguments);
    try {
        return job.space()
            .books()
            .allocator(pool.serial)
            .plan(vdisk.primary().placement, (vdisk.bytes() + bytes) / sector_bytes, mdisks);
    } catch (const Error& error) {
        throw Refusal(Code::no_space, "In the pool {}, {}", pool.name, error.what());
    }
}

void make_striped(Job& job, Vdisk& vdisk, const Arguments& arguments) {
    vdisk::Placement& placement = vdisk.plan.copies.front().placement;
    placement = {.stamp = SystemRandom().next() | 1, .block_bytes = vdisk.plan.block_bytes};
    placement = plan_growth(job, vdisk, arguments);
    vdisk.plan.sectors = placement.sectors;
    job.commit(Transaction().put(vdisk));
}

void make_image(Job& job, Vdisk& vdisk, const Arguments& arguments) {
    const auto [unmanaged, status] = take_unmanaged(job, arguments.text("mdisk"));
    Mdisk mdisk = *unmanaged;
    const uint64_t bytes = status.sectors * sector_bytes;
    if (arguments.has("size") && arguments.size() != bytes)
        throw Refusal(Code::conflicting_options,
                      "An image-mode vdisk has its mdisk's size, {} bytes; leave out -size", bytes);
    if (!arguments.has("blocksize")) vdisk.plan.block_bytes = status.block_bytes;
    check_size(vdisk, bytes);
    check_lock(job);
    job.with_back_end([&](backend::Backend& back_end) { mdisk.disk = back_end.import_image(mdisk.serial); });
    try {
        // Other vdisks may have been made during the wait.
        static_cast<Object&>(vdisk) = job.new_object(job.config.vdisks, arguments);
        vdisk.plan.serial = vdisk.serial;
        vdisk.plan.sectors = mdisk.disk.sectors;
        vdisk.plan.copies.front().image_mdisk = mdisk.serial;
        vdisk.plan.copies.front().placement = {.block_bytes = vdisk.plan.block_bytes,
                                               .sectors = vdisk.plan.sectors};
        mdisk.pool = vdisk.primary().pool;
        job.commit(Transaction().put(mdisk).put(vdisk));
    } catch (const Error&) {
        release(job, {as_unmanaged(mdisk)});
        throw;
    }
}

Reply mkvdisk(Job& job, const Arguments& arguments) {
    const uint32_t node = choose_node(job, arguments);
    const Pool& pool = job.use(job.config.pools.named(arguments.text("mdiskgrp")));
    Vdisk vdisk{job.new_object(job.config.vdisks, arguments), new_uid()};
    vdisk.plan = {.serial = vdisk.serial, .copies = {{.id = job.new_serial(), .pool = pool.serial}}};
    vdisk.node = node;
    vdisk.plan.block_bytes = arguments.text_or("blocksize", "512") == "4096" ? 4096 : 512;
    vdisk.cached = arguments.text_or("cache", "readwrite") == "readwrite";
    apply_weight(vdisk, arguments);
    (arguments.text_or("vtype", "striped") == "image" ? make_image : make_striped)(job, vdisk, arguments);
    return Reply::created("Virtual Disk", vdisk.id);
}

Reply expandvdisksize(Job& job, const Arguments& arguments) {
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    job.use(job.config.pools.at(vdisk.primary().pool));
    if (vdisk.primary().image_mdisk != 0)
        throw Refusal(Code::unsuitable_object, "The vdisk {} is in image mode, so it has its mdisk's size",
                      vdisk.name);
    vdisk.plan.copies.front().placement = plan_growth(job, vdisk, arguments);
    vdisk.plan.sectors = vdisk.primary().placement.sectors;
    job.commit(Transaction().put(vdisk));
    return {};
}

[[noreturn]] void refuse_to_uncache(const Vdisk& vdisk, const std::string& failure) {
    throw Error("The cache of {} cannot be drained ({}), so it stays on; mend the back end first", vdisk.name,
                failure);
}

// Its nodes were told by the commit, and answer a drain only once they have done as they were told.
void finish_uncaching(Job& job, const Vdisk& committed) {
    std::optional<std::string> failure = drain(job, committed);
    if (!failure)
        for (const Report& report :
             job.survey(job.nodes_in(committed.io_group()), {Question::Topic::vdisks, committed.serial}))
            if (std::ranges::any_of(report.vdisks, &VdiskFacts::has_write_cache))
                failure = "it failed at first";
    Vdisk vdisk = take_again(job, committed);
    if (!std::exchange(vdisk.draining, false)) return;
    vdisk.cached = failure.has_value();
    job.commit(Transaction().put(vdisk));
    if (!failure) return;
    job.conclude();
    refuse_to_uncache(vdisk, *failure);
}

Reply chvdisk(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const auto apply_options = [&] {
        apply_name(vdisk, job.config.vdisks, arguments);
        apply_weight(vdisk, arguments);
    };
    apply_options();
    const bool turns_off = vdisk.may_be_dirty() && arguments.text_or("cache", "") == "none";
    if (turns_off) {
        if (const auto failure = drain(job, job.config.vdisks.at(vdisk.serial)))
            refuse_to_uncache(vdisk, *failure);
        vdisk = take_again(job, vdisk);
        apply_options();
    }
    if (arguments.has("cache")) {
        vdisk.cached = arguments.text("cache") == "readwrite";
        vdisk.draining = turns_off;
    }
    Transaction transaction;
    apply_rate(job, vdisk, arguments, transaction);
    job.commit(transaction.put(vdisk));
    if (turns_off) finish_uncaching(job, vdisk);
    return {};
}

Reply recovervdisk(Job& job, const Arguments& arguments) {
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (abandon_absent_nodes(job, vdisk.io_group())) {
        // The group first records what that has cost, which may mark this vdisk too.
        const auto serves = [&] {
            return std::ranges::count(job.nodes_in(vdisk.io_group()), "online", &NodeInfo::standing) > 0;
        };
        if (!job.await(serves, recovery_patience))
            throw Error(
                "The missing cache was given up, but {} does not serve yet; see lsnode, and run this again",
                io_group_name(vdisk.io_group()));
        vdisk = take_again(job, vdisk);
    }
    if (std::exchange(vdisk.corrupt, false)) job.commit(Transaction().put(vdisk));
    return {};
}

}  // namespace

std::optional<std::string> drain(Job& job, const Vdisk& vdisk) {
    const Question question{Question::Topic::drain, vdisk.serial};
    const uint32_t io_group = vdisk.io_group();
    job.conclude();
    std::set<uint32_t> drained;
    std::set<uint32_t> owners;  // During a handover, each node may name the other.
    for (const NodeInfo& node : job.nodes_in(io_group)) {
        if (node.standing == "offline") continue;
        Report report;
        try {
            report = job.ask(node.id, question, drain_patience);
        } catch (const Error&) {
            continue;  // That matters only if it is the owner.
        }
        if (!report.failure.empty()) return report.failure;
        drained.insert(node.id);
        for (const VdiskFacts& facts : report.vdisks)
            if (facts.owner != 0) owners.insert(facts.owner);
    }
    if (!owners.empty() && std::ranges::includes(drained, owners)) return std::nullopt;
    return fmt::format("no node of {} that serves it has answered", io_group_name(io_group));
}

Vdisk take_again(Job& job, const Vdisk& vdisk) {
    job.lock_cluster();
    if (const Vdisk* now = job.config.vdisks.find(vdisk.serial)) return *now;
    throw Refusal(Code::unsuitable_object, "The vdisk {} was removed meanwhile", vdisk.name);
}

Subject vdisk_commands() {
    const Option unit{"unit", "UNIT", "That of -size: b, kb, mb, gb, tb or pb; by default mb."};
    const Option cache{"cache", "readwrite|none", "With `none`, every request goes to the back end."};
    const Option weight{"weight", "N", "Its share of a busy mdisk, from 1 to 10000; a new vdisk has 100."};
    Subject subject{
        "Vdisks",
        {
            {"mkvdisk",
             "Make a vdisk. A striped one reads as zeros at once; one in image mode is its mdisk, byte for "
             "byte.",
             Role::administrator,
             {{"name", "NAME", "By default `vdisk` and a number."},
              {"mdiskgrp", "POOL", "The pool.", Need::required},
              {"size", "SIZE", "As in `256` or `1.5gb`; needed unless in image mode."},
              unit,
              {"vtype", "striped|image", "By default `striped`."},
              {"mdisk", "MDISK:...",
               "The unmanaged mdisk to import; or those to stripe over, by default all that are online."},
              cache,
              {"blocksize", "512|4096", "By default 512, or in image mode the mdisk's own."},
              weight,
              {"node", "NODE",
               "The node that serves it when it can; by default the one with the fewest vdisks."},
              {"iogrp", "GROUP",
               "The I/O group whose nodes show it; by default the one with the fewest vdisks."}},
             {},
             mkvdisk},
            {"chvdisk",
             "Rename a vdisk, or change its cache mode, weight or throttle.",
             Role::administrator,
             {{"name", "NAME", "The new name."}, cache, weight, rate_option, unitmb_option},
             {"VDISK"},
             chvdisk},
            {"expandvdisksize",
             "Grow a striped vdisk, in use or not.",
             Role::administrator,
             {{"size", "SIZE", "How much to add.", Need::required},
              unit,
              {"mdisk", "MDISK:...", "Where to take the space."}},
             {"VDISK"},
             expandvdisksize},
            {"movevdisk",
             "Give a vdisk to another node, and wait until that has it. Within an I/O group hosts see no "
             "error. "
             "In another group it keeps its data, mappings and reservations, but hosts lose their paths to "
             "it "
             "until they rescan.",
             Role::administrator,
             {{"node", "NODE", "Its new preferred node."}, {"iogrp", "GROUP", "Its new I/O group."}},
             {"VDISK"},
             movevdisk},
            {"recovervdisk",
             "Accept that a vdisk has lost writes, and bring it online. If its I/O group waits for a node "
             "that is away, switch that off first: its cache is given up, and the group's other cached "
             "vdisks then need this command too. Otherwise it does nothing unless `fast_write_state` is "
             "`corrupt`.",
             Role::administrator,
             {},
             {"VDISK"},
             recovervdisk},
            {"rmvdisk",
             "Remove a vdisk. A striped one's data is gone; in image mode the mdisk is handed back with "
             "every write on it. Its space is free once its I/O group has let go of it.",
             Role::administrator,
             {{"force", "", "Even if it is mapped."},
              {"removehostmappings", "", "The same."},
              {"discardimage", "",
               "In image mode: throw away the writes that are still in the cache, also those of a removal "
               "that is stuck."},
              wait_option},
             {"VDISK"},
             rmvdisk},
        }};
    for (const Command& command : vdisk_listings()) subject.commands.push_back(command);
    for (const Command& command : extent_listings()) subject.commands.push_back(command);
    return subject;
}

}  // namespace svc::mgmt
