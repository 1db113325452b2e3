// Listing nodes and I/O groups, and how they are doing.
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

Reply lsnode(Job& job, const Arguments& arguments) {
    const System& system = job.config.system;
    std::vector<Row> rows;
    for (const NodeInfo& node : chosen_nodes(job, arguments)) {
        const NodeProfile profile = job.profile(node.id);
        const uint32_t io_group = group::group_of(node.id);
        Row& row = rows.emplace_back();
        row.add("id", node.id)
            .add("name", node.name)
            .add("WWNN", fmt::format("{:016X}", system.id + node.id - 1))
            .add("status", node.standing)
            .add("IO_group_id", io_group)
            .add("IO_group_name", io_group_name(io_group))
            .add("config_node", yes_no(node.id == job.node_id()))
            .add("iscsi_name", target_name(system, node.id))
            .add("srp_id_ext",
                 fmt::format("{:016x}", srp_id_ext(node.id, profile.srp.empty() ? 0 : profile.srp[0].place)))
            .add("srp_ioc_guid", fmt::format("{:016x}", ioc_guid(system)))
            .add("site_id", "")
            .add("site_name", "");
        if (!wants_details(arguments)) continue;
        row.add_capacity("cache_size", profile.cache_bytes).add("ups", yes_no(profile.ups));
        if (job.cluster() == nullptr) continue;
        std::optional<Object> partner;
        for (const NodeInfo& other : job.nodes_in(io_group))
            if (other.id != node.id) partner = {.id = other.id, .name = other.name};
        row.add("status_detail", node.detail)
            .add("partner_node_id", id_text(partner ? &*partner : nullptr))
            .add("partner_node_name", name_text(partner ? &*partner : nullptr))
            .add("fabric_address", node.fabric.text());
    }
    return listing(arguments, std::move(rows));
}

std::string_view status_of(const std::vector<NodeInfo>& nodes) {
    const auto online = std::ranges::count(nodes, "online", &NodeInfo::standing);
    if (online == 0) return "offline";
    return online == std::ssize(nodes) ? "online" : "degraded";
}

Reply lsiogrp(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const uint32_t io_group :
         arguments.operand() ? std::set{io_group_named(job, arguments.object(), Code::no_such_object)}
                             : io_groups(job)) {
        const std::vector<NodeInfo> nodes = job.nodes_in(io_group);
        rows.emplace_back()
            .add("id", io_group)
            .add("name", io_group_name(io_group))
            .add("node_count", nodes.size())
            .add("vdisk_count", job.config.vdisks_in(io_group))
            .add("host_count", job.config.hosts.size())
            .add("status", status_of(nodes));
    }
    return listing(arguments, std::move(rows));
}

}  // namespace

std::vector<NodeInfo> chosen_nodes(const Job& job, const Arguments& arguments) {
    if (!arguments.operand()) return job.nodes();
    return {node_named(job, arguments.object(), Code::no_such_object)};
}

std::vector<std::string> cluster_troubles(const Job& job) {
    std::vector<std::string> troubles;
    if (job.cluster() == nullptr) return troubles;
    if (std::string fault = job.cluster()->fault(); !fault.empty()) troubles.push_back(std::move(fault));
    for (const NodeInfo& node : job.nodes())
        if (node.standing != "online")
            troubles.push_back(fmt::format("the node {} is {}", node.name, node.standing));
    for (const uint32_t io_group : io_groups(job))
        if (job.nodes_in(io_group).empty())
            troubles.push_back(io_group_name(io_group) + " has vdisks but no node");
    return troubles;
}

std::vector<Command> node_listings() {
    return {
        {"lsnode",
         "List nodes, with the names by which hosts know them. A node is `pending` while it may not serve, "
         "`adding` until it is current and has its vdisks back, then `online`, and `deleting` while it "
         "stops. "
         "`config_node` marks the one that answers.",
         Role::monitor,
         {},
         {"NODE", Need::optional},
         lsnode},
        {"lsnodecanister", "Another name for lsnode.", Role::monitor, {}, {"NODE", Need::optional}, lsnode},
        {"lsiogrp",
         "List the I/O groups that have nodes or vdisks. One is `degraded` while only some of its nodes are "
         "online.",
         Role::monitor,
         {},
         {"GROUP", Need::optional},
         lsiogrp},
    };
}

}  // namespace svc::mgmt
