// The system, its node and its ports.
#include "mgmt/commands/pools.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/job.h"

namespace svc::mgmt {
namespace {

// The level of SVC whose commands and fields these are; its clients choose what to send by it.
constexpr std::string_view code_level = "8.3.1.0 (build svcnode " SVC_VERSION ")";

void check_is(std::string_view typed, std::string_view noun, uint32_t id, std::string_view name,
              Code otherwise) {
    if (typed != name && parse_number(typed) != id)
        throw Refusal(otherwise, "The {} {} does not exist; the only one is {}", noun, typed, name);
}

std::string hex16(uint64_t value) { return fmt::format("{:016x}", value); }

Reply lssystem(Job& job, const Arguments& /*arguments*/) {
    PoolUsage total;
    for (const auto& [id, pool] : job.config.pools.by_id()) total += usage_of(job, pool);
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
        .add_capacity("total_used_capacity", total.virtual_capacity)
        .add("total_overallocation", total.overallocation())
        .add_capacity("total_vdisk_capacity", total.virtual_capacity)
        .add_capacity("total_allocated_extent_capacity", total.capacity - total.free)
        .add_capacity("physical_capacity", total.capacity)
        .add_capacity("physical_free_capacity", total.free)
        .add("code_level", code_level)
        .add("product_name", "svcnode")
        .add("topology", "standard")
        .add("console_IP", "");
    for (const char* name : {"total_drive_raw_capacity", "tier0_flash_compressed_data_used",
                             "tier1_flash_compressed_data_used", "tier_enterprise_compressed_data_used",
                             "tier_nearline_compressed_data_used", "total_reclaimable_capacity"})
        row.add_capacity(name, 0);
    add_reduction_fields(row);
    add_tiers(row, total);
    return Reply::details({row});
}

Reply lsnode(Job& job, const Arguments& arguments) {
    if (arguments.operand())
        check_is(arguments.object(), "node", node_id, job.settings.name, Code::no_such_object);
    const System& system = job.config.system;
    const std::vector<srp::PortConfig> ports = srp_ports(system, job.settings);
    Row row;
    row.add("id", node_id)
        .add("name", job.settings.name)
        .add("WWNN", fmt::format("{:016X}", ioc_guid(system)))
        .add("status", "online")
        .add("IO_group_id", "0")
        .add("IO_group_name", io_group_name)
        .add("config_node", "yes")
        .add("iscsi_name", target_name(system))
        .add("srp_id_ext", hex16(ports.empty() ? srp_id_ext(0) : ports[0].id_ext))
        .add("srp_ioc_guid", hex16(ioc_guid(system)))
        .add("site_id", "")
        .add("site_name", "");
    if (wants_details(arguments))
        row.add_capacity("cache_size", job.settings.cache_bytes).add("ups", yes_no(job.settings.ups));
    return listing(arguments, {row});
}

Reply lsiogrp(Job& job, const Arguments& arguments) {
    if (arguments.operand())
        check_is(arguments.object(), "I/O group", 0, io_group_name, Code::no_such_object);
    Row row;
    row.add("id", "0")
        .add("name", io_group_name)
        .add("node_count", 1)
        .add("vdisk_count", job.config.vdisks.size())
        .add("host_count", job.config.hosts.size());
    return listing(arguments, {row});
}

Reply lsportip(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    const auto add = [&](const SocketAddress& listener, std::string_view transport) {
        for (const SocketAddress& address : reachable_addresses(listener)) {
            const bool ipv4 = address.family() == AF_INET;
            Row& row = rows.emplace_back();
            row.add("id", rows.size())
                .add("node_id", node_id)
                .add("node_name", job.settings.name)
                .add("IP_address", ipv4 ? address.host() : "")
                .add("IP_address_6", ipv4 ? "" : address.host())
                .add("port", address.port())
                .add("transport", transport)
                .add("state", "configured")
                .add("failover", "no")
                .add("link_state", "active")
                .add("host", "yes");
            // The operating system has these; a listener is only an address.
            for (const char* name :
                 {"mask", "gateway", "MAC", "duplex", "speed", "adapter_location", "adapter_port_id"})
                row.add(name, "");
        }
    };
    for (const SocketAddress& listener : job.settings.iscsi) add(listener, "iscsi");
    for (const rdma::Address& listener : job.settings.iser) add(listener.socket, "iser");
    return Reply::list(std::move(rows));
}

Reply lsportsrp(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    for (const srp::PortStatus& port : job.on_shard([&] { return job.front_end().srp_status(); })) {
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

void check_placement(const Job& job, const Arguments& arguments) {
    for (const std::string& group : arguments.list("iogrp"))
        check_is(group, "I/O group", 0, io_group_name, Code::unsuitable_object);
    for (const std::string& node : arguments.list("node"))
        check_is(node, "node", node_id, job.settings.name, Code::unsuitable_object);
}

Subject system_commands() {
    return {"System and ports",
            {
                {"lssystem", "Show the system and its total capacities.", Role::monitor, {}, {}, lssystem},
                {"lsnode",
                 "List nodes, with the names by which hosts know them.",
                 Role::monitor,
                 {},
                 {"NODE", Need::optional},
                 lsnode},
                {"lsiogrp", "List I/O groups.", Role::monitor, {}, {"GROUP", Need::optional}, lsiogrp},
                {"lsportip", "List the iSCSI and iSER portals.", Role::monitor, {}, {}, lsportip},
                {"lsportsrp",
                 "List the SRP ports, with their logins and counters.",
                 Role::monitor,
                 {},
                 {},
                 lsportsrp},
            }};
}

}  // namespace svc::mgmt
