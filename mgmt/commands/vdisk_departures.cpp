// Taking vdisks from their I/O group: for good, or for another.
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

// Long enough for a failover, and for a back end to give up on its paths.
constexpr std::chrono::seconds group_patience{60};
// A removal that needs nothing of the back end is as good as done, so nobody is kept waiting for it.
constexpr std::chrono::seconds discard_patience{8};

// The housekeeper acts for a group that has no node.
bool can_release(const Job& job, uint32_t io_group) {
    return std::ranges::any_of(job.nodes_in(io_group), &NodeInfo::present) || job.nodes_in(io_group).empty();
}

// Spares hosts a departure that is bound to get stuck.
std::optional<std::string> drain_ahead(Job& job, const Vdisk& vdisk) {
    if (vdisk.moving_to != 0 || job.nodes_in(vdisk.io_group()).empty()) return std::nullopt;
    return drain(job, vdisk);
}

void check_unmapped(const Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    if (!job.config.mappings_to(vdisk).empty() && !arguments.has("force") &&
        !arguments.has("removehostmappings"))
        throw Refusal(Code::vdisk_in_use, "The vdisk {} is mapped to a host; unmap it, or give {}",
                      vdisk.name, arguments.command().name == "rmvdisk" ? "-force" : "-removehostmappings");
}

// Whether its mappings and its relationship go with it. Refuses if only one of the two may.
bool may_take_along(const Job& job, const Vdisk& vdisk, const Arguments& arguments) {
    if (arguments.has("force")) return true;
    if (!vdisk.plan.replica) return arguments.has("removefcmaps");
    const bool ends_migration =
        relationship_of(job, vdisk)->is_migration && vdisk.plan.replica.role == RemoteRole::secondary;
    if (!arguments.has("removercrelationships") && !ends_migration)
        throw Refusal(Code::vdisk_in_use, "The vdisk {} is in the relationship {}; remove that, or give {}",
                      vdisk.name, relationship_of(job, vdisk)->name,
                      arguments.command().name == "rmvdisk" ? "-force" : "-removercrelationships");
    for (const vdisk::FlashPlan* flash : job.catalog().flashes_at(vdisk.serial))
        if (!flash->controlled && !arguments.has("removefcmaps"))
            throw Refusal(Code::vdisk_in_use,
                          "The FlashCopy mapping {} has the vdisk {}; remove that, or give -removefcmaps",
                          job.config.flash_maps.at(flash->serial).name, vdisk.name);
    return true;
}

void check_whole(const Job& job, const Vdisk& vdisk) {
    // Another copy can take a write alone at any moment, and the plan would hear of it too late.
    if (vdisk.plan.copies.size() > 1)
        throw Refusal(Code::wrong_state,
                      "The image of {} is not its only copy, so its mdisk may lack writes; let the migration "
                      "end or remove the other copy, or give -discardimage",
                      vdisk.name);
    if (vdisk.plan.incomplete ||
        (vdisk.plan.replica.frozen && vdisk.plan.replica.role != vdisk::Replica::Role::primary) ||
        job.catalog().link_onto(vdisk.serial) != nullptr)
        throw Refusal(Code::wrong_state,
                      "A copy onto {} has not finished, so its mdisk lacks data; let it finish, or give "
                      "-discardimage",
                      vdisk.name);
    if (vdisk.corrupt)
        throw Refusal(Code::unsuitable_object,
                      "The vdisk {} may have lost writes, which its mdisk would not show; accept that with "
                      "recovervdisk, or give -discardimage",
                      vdisk.name);
}

// A removal that is stuck has no vdisk left to name, but its retiree has the name.
bool discard_retiree(Job& job, const std::string& name) {
    if (job.config.vdisks.has_name(name)) return false;
    const auto found = std::ranges::find_if(job.config.retirees, [&](const auto& entry) {
        return entry.second.keep_data && entry.second.name == name;
    });
    if (found == job.config.retirees.end()) return false;
    Retiree retiree = found->second;
    retiree.keep_data = false;
    job.commit(Transaction().put(retiree));
    await_release(job, {retiree});
    return true;
}

void await_owner(Job& job, const Vdisk& vdisk, uint32_t node) {
    const auto deadline = std::chrono::steady_clock::now() + group_patience;
    for (auto pause = std::chrono::milliseconds(5);;
         pause = std::min(2 * pause, std::chrono::milliseconds(200))) {
        std::vector<NodeInfo> nodes = job.nodes();
        std::erase_if(nodes, [&](const NodeInfo& each) {
            return each.id != node || (each.standing != "online" && each.standing != "adding");
        });
        const Vdisk* now = job.config.vdisks.find(vdisk.serial);
        // A node that is away takes it when it returns.
        if (nodes.empty() || now == nullptr || now->node != node) return;
        for (const Report& report : job.survey(nodes, {Question::Topic::vdisks, vdisk.serial}))
            if (std::ranges::count(report.vdisks, node, &VdiskFacts::owner) > 0) return;
        if (std::chrono::steady_clock::now() > deadline)
            throw Error(
                "The vdisk {} moves once its cache is drained, which has not happened yet; see lsmdisk",
                vdisk.name);
        job.unlocked([pause] { std::this_thread::sleep_for(pause); });
    }
}

// What its owner has decided about its copies and mappings stays with its group.
void check_movable(const Job& job, const Vdisk& vdisk) {
    if (const Relationship* relationship = relationship_of(job, vdisk))
        throw Refusal(
            Code::vdisk_in_use,
            "The vdisk {} cannot leave its I/O group while the relationship {} has it; remove that first",
            vdisk.name, relationship->name);
    if (const auto flashes = job.catalog().flashes_at(vdisk.serial); !flashes.empty())
        throw Refusal(Code::vdisk_in_use,
                      "The vdisk {} cannot leave its I/O group while the FlashCopy mapping {} has it; remove "
                      "that first",
                      vdisk.name, job.config.flash_maps.at(flashes.front()->serial).name);
    if (!vdisk.plan.is_simple())
        throw Refusal(Code::wrong_state,
                      "The vdisk {} cannot leave its I/O group while it has two copies, migrates or shrinks; "
                      "wait, or use rmvdiskcopy",
                      vdisk.name);
}

void prefer_node(Job& job, const Vdisk& vdisk, uint32_t node) {
    Transaction transaction;
    for (const uint64_t serial : job.catalog().family_of(vdisk.serial))
        if (Vdisk member = job.config.vdisks.at(serial); std::exchange(member.node, node) != node)
            transaction.put(member);
    if (!transaction.changes.empty()) job.commit(std::move(transaction));
}

void move_to_group(Job& job, Vdisk vdisk, uint32_t node) {
    check_movable(job, vdisk);
    if (const auto failure = drain_ahead(job, vdisk))
        throw Error("The cache of {} cannot be drained ({}), so it stays in {}", vdisk.name, *failure,
                    io_group_name(vdisk.io_group()));
    vdisk = take_again(job, vdisk);
    check_movable(job, vdisk);
    vdisk.moving_to = node;
    job.commit(Transaction().put(vdisk));
    if (!job.await([&] { return !job.config.moving_vdisks.contains(vdisk.serial); }, group_patience))
        throw Error("The vdisk {} is offline until {} has drained it, and then moves; see lsnode and lsmdisk",
                    vdisk.name, io_group_name(vdisk.io_group()));
}

}  // namespace

bool await_release(Job& job, const std::vector<Vdisk>& vdisks) {
    const auto is_pending = [&](const Vdisk& vdisk) { return job.config.retirees.contains(vdisk.serial); };
    const auto is_over = [&] {
        std::set<uint32_t> groups;
        for (const Vdisk& vdisk : vdisks)
            if (is_pending(vdisk)) groups.insert(vdisk.io_group());
        return std::ranges::none_of(groups, [&](uint32_t io_group) { return can_release(job, io_group); });
    };
    const bool keeps_data = std::ranges::any_of(vdisks, [&](const Vdisk& vdisk) {
        return is_pending(vdisk) && job.config.retirees.at(vdisk.serial).keep_data;
    });
    job.await(is_over, keeps_data || job.cluster() == nullptr ? group_patience : discard_patience);
    try {
        release_idle_mdisks(job);
    } catch (const cluster::Unreachable&) {
        // The removal stands, and the housekeeper does the rest.
    }
    return std::ranges::none_of(vdisks, is_pending);
}

Reply rmvdisk(Job& job, const Arguments& arguments) {
    const bool discard = arguments.has("discardimage");
    if (discard && discard_retiree(job, arguments.object())) return {};
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    check_unmapped(job, vdisk, arguments);
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies) {
        job.use(job.config.pools.at(copy.pool));
        if (copy.image_mdisk != 0) job.take(job.config.mdisks.at(copy.image_mdisk));
    }
    const auto retire = [&](vdisk::Draft& draft) {
        draft.retire(vdisk.serial, may_take_along(job, vdisk, arguments));
    };
    const bool keep_data = vdisk.has_image() && !discard;
    if (keep_data) {
        Drafting(job).rehearse(retire);
        check_whole(job, vdisk);
        if (const auto failure = drain_ahead(job, vdisk))
            throw Error(
                "The cache holds writes that the mdisk of {} cannot take ({}); mend it, or give "
                "-discardimage to "
                "lose them",
                vdisk.name, *failure);
        vdisk = take_again(job, vdisk);
        check_unmapped(job, vdisk, arguments);
        check_whole(job, vdisk);
    }
    Drafting drafting(job);
    if (keep_data) drafting.keep_data(vdisk.serial);
    drafting.commit(retire);
    tell_partners_of_removal(job, {vdisk});
    if (!await_release(job, {vdisk}) && keep_data)
        throw Error(
            "The vdisk {0} is removed, but its mdisk lacks writes that are still in the cache, and is handed "
            "back "
            "once it has them; mend it, or lose them with rmvdisk -discardimage {0}",
            vdisk.name);
    return Reply().following("removal", vdisk.serial);
}

Reply movevdisk(Job& job, const Arguments& arguments) {
    if (!arguments.has("node") && !arguments.has("iogrp"))
        throw Refusal(Code::option_missing, "Give -node or -iogrp");
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const uint32_t node = choose_node(job, arguments);
    if (group::group_of(node) != vdisk.io_group() || vdisk.moving_to != 0) {
        move_to_group(job, vdisk, node);
    } else if (!arguments.has("node")) {
        return {};
    } else {
        prefer_node(job, vdisk, node);
    }
    job.conclude();
    await_owner(job, vdisk, node);
    return {};
}

}  // namespace svc::mgmt
