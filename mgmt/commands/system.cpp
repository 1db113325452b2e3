// The system and its ports.
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/pools.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/job.h"

namespace svc::mgmt {
namespace {

// The level of SVC whose commands and fields these are; its clients choose what to send by it.
constexpr std::string_view code_level = "8.3.1.0 (build svcnode " SVC_VERSION ")";

std::string hex16(uint64_t value) { return fmt::format("{:016x}", value); }

Reply lssystem(Job& job, const Arguments& /*arguments*/) {
    const auto facts = facts_of_thin_vdisks(job);
    PoolUsage total;
    for (const auto& [id, pool] : job.config.pools.by_id()) total += usage_of(job, pool, facts);
    uint64_t vdisk_bytes = 0;
    for (const auto& [id, vdisk] : job.config.vdisks.by_id()) vdisk_bytes += vdisk.bytes();
    uint64_t mdisk_bytes = 0;
    for (const auto& [id, mdisk] : job.config.mdisks.by_id())
        mdisk_bytes += mdisk.disk.sectors * sector_bytes;
    Row row;
    row.add("id", fmt::format("{:016X}", job.config.system.id))
        .add("name", job.settings.system_name)
        .add("location", "local")
        .add_capacity("total_mdisk_capacity", mdisk_bytes, 1)
        .add_capacity("space_in_mdisk_grps", total.capacity, 1)
        .add_capacity("space_allocated_to_vdisks", total.capacity - total.free)
        .add_capacity("total_free_space", mdisk_bytes - (total.capacity - total.free), 1)
        .add_capacity("total_vdiskcopy_capacity", total.virtual_capacity)
        .add_capacity("total_used_capacity", total.used)
        .add("total_overallocation", total.overallocation())
        .add_capacity("total_vdisk_capacity", vdisk_bytes)
        .add_capacity("total_allocated_extent_capacity", total.capacity - total.free)
        .add_capacity("physical_capacity", total.capacity)
        .add_capacity("physical_free_capacity", total.free)
        .add("code_level", code_level)
        .add("product_name", "svcnode")
        .add("topology", "standard")
        .add("console_IP", console_address(job.settings));
    for (const char* name : {"total_drive_raw_capacity", "tier0_flash_compressed_data_used",
                             "tier1_flash_compressed_data_used", "tier_enterprise_compressed_data_used",
                             "tier_nearline_compressed_data_used", "total_reclaimable_capacity"})
        row.add_capacity(name, 0);
    const std::vector<std::string> troubles = cluster_troubles(job);
    row.add("cluster_status", troubles.empty() ? "online" : "degraded")
        .add("cluster_status_detail", joined(troubles, "; "));
    add_reduction_fields(row);
    add_tiers(row, total);
    return Reply::details({row});
}

Row port_row(const NodeInfo& node, uint64_t id, const std::string& portal, std::string_view transport) {
    const SocketAddress address = SocketAddress::parse(portal);
    const bool ipv4 = address.family() == AF_INET;
    Row row;
    row.add("id", id)
        .add("node_id", node.id)
        .add("node_name", node.name)
        .add("IP_address", ipv4 ? address.host() : "")
        .add("IP_address_6", ipv4 ? "" : address.host())
        .add("port", address.port())
        .add("transport", transport)
        .add("state", "configured")
        .add("failover", "no")
        .add("link_state", node.standing == "offline" ? "inactive" : "active")
        .add("host", "yes");
    // The operating system has these; a listener is only an address.
    for (const char* name :
         {"mask", "gateway", "MAC", "duplex", "speed", "adapter_location", "adapter_port_id"})
        row.add(name, "");
    return row;
}

Reply lsportip(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    for (const NodeInfo& node : job.nodes()) {
        const NodeProfile profile = job.profile(node.id);
        uint64_t id = 0;
        for (const std::string& portal : profile.iscsi) rows.push_back(port_row(node, ++id, portal, "iscsi"));
        for (const std::string& portal : profile.iser) rows.push_back(port_row(node, ++id, portal, "iser"));
    }
    return Reply::list(std::move(rows));
}

Reply lsportsrp(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    for (const srp::PortStatus& port : job.front_end().srp_status()) {
        const srp::Counters& counters = port.counters;
        rows.emplace_back()
            .add("id", port.config.relative_id)
            .add("address", port.config.address.text())
            .add("id_ext", hex16(port.config.id_ext))
            .add("ioc_guid", hex16(port.config.ioc_guid))
            .add("nexuses", port.nexuses)
            .add("channels", port.channels)
            .add("credits", port.credits)
            .add("logins", counters.logins)
            .add("rejected_logins", counters.rejected_logins)
            .add("protocol_errors", counters.protocol_errors)
            .add("commands", counters.commands)
            .add("aborted", counters.aborted)
            .add("task_management", counters.task_management)
            .add("direct", counters.direct)
            .add("indirect_inline", counters.indirect_inline)
            .add("indirect_partial", counters.indirect_partial)
            .add("indirect_fetched", counters.indirect_fetched)
            .add("immediate", counters.immediate);
    }
    return Reply::list(std::move(rows));
}

}  // namespace

Subject system_commands() {
    return {"System and ports",
            {
                {"lssystem",
                 "Show the system and its total capacities. `cluster_status` is `degraded` while a node or "
                 "etcd is missing.",
                 Role::monitor,
                 {},
                 {},
                 lssystem},
                {"lsportip", "List every node's iSCSI and iSER portals.", Role::monitor, {}, {}, lsportip},
                {"lsportsrp",
                 "List this node's SRP ports, with their logins and counters.",
                 Role::monitor,
                 {},
                 {},
                 lsportsrp},
            }};
}

}  // namespace svc::mgmt
