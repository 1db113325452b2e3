#include "mgmt/health/remedies.h"

#include <algorithm>
#include <array>

namespace svc::mgmt {

std::span<const Remedy> remedies() {
    using enum Severity;
    using enum Risk;
    using enum Remedy::Trait;
    static constexpr auto table = std::to_array<Remedy>({
        {1002, critical, certain, concerns_hosts | dismissible | lasting,
         "Check the hosts' file systems, and then run cheventlog -fix SEQUENCE_NUMBER."},
        {1003, critical, certain, concerns_hosts | takes_offline,
         "Run recovervdisk VDISK, and then check or restore its data."},
        {1006, warning, none, dismissible, "Narrow backend.paths, and restart the node."},
        {1007, warning, until_drained, concerns_hosts,
         "Start the partner, or mend the link to it. rmnode removes one that is dead."},
        {1008, warning, none, 0, "Start etcd, or mend what the event names. Stop no node until then."},
        {1009, critical, until_drained, concerns_hosts | takes_offline,
         "See status_detail in lsnode NODE. If it waits for a partner that will not return, switch that off "
         "and run recovervdisk."},
        {1015, warning, none, 0,
         "Check the mdisk, or add a larger one if it has too little room. Until then, run backupconfig after "
         "each change."},
        {1020, warning, none, concerns_hosts | dismissible,
         "See that its pool has room, unmap on the host, or raise the level with chvdisk -warning."},
        {1021, warning, none, dismissible,
         "Add an mdisk with addmdisk -mdisk MDISK POOL, or free some space."},
        {1030, warning, until_drained, concerns_hosts | takes_offline,
         "Start svcnode on that machine, or mend its network. rmnode NODE removes one that is dead."},
        {1031, warning, none, 0, "Run health on that node, and see that it can reach etcd."},
        {1032, critical, none, concerns_hosts | takes_offline,
         "See lsvdisk VDISK. If a FlashCopy onto it was stopped, start that again, or unmap the vdisk."},
        {2001, critical, if_used, concerns_hosts | takes_offline,
         "Mend what offline_reason in lsmdisk MDISK names. It returns by itself. Keep the node running, as "
         "its cache may hold writes."},
        {2003, critical, if_used, concerns_hosts | dismissible | lasting,
         "Check the disk, restore what was there, and then run cheventlog -fix SEQUENCE_NUMBER."},
        {2010, warning, none, concerns_hosts,
         "Mend what last_error in lsmdiskpath MDISK names. The path returns by itself."},
        {2012, warning, none, dismissible,
         "Mend what the event names, and the path joins its mdisk; or take it out of backend.paths, and "
         "restart the node."},
        {3001, critical, certain, concerns_hosts | takes_offline | dismissible,
         "If a newer svcnode wrote it, run that one. If it is damaged, restore the data to a new vdisk, and "
         "remove this one."},
        {3004, critical, none, concerns_hosts,
         "Give its pool space with addmdisk, or free some. Without autoexpand, run expandvdisksize -rsize."},
        {3005, warning, certain, concerns_hosts,
         "Mend the copy's mdisk, or give its pool space. It catches up by itself; see lsvdisksyncprogress "
         "VDISK."},
        {3006, warning, certain, concerns_hosts | takes_offline | dismissible | lasting,
         "Mend the target's pool, and start the mapping again; or remove the target."},
        {3007, warning, none, 0, "Mend what the event names. It goes on by itself."},
        {3010, warning, certain, concerns_hosts,
         "Mend what detail in lsrcrelationship names. It catches up by itself."},
        {3011, warning, certain, concerns_hosts,
         "See lsrcrelationship for a fault; or else give the link more bandwidth, or the copy a longer "
         "period."},
        {4001, critical, certain, concerns_hosts,
         "Mend the mdisk, or free space under its file. Keep the node running, as its cache holds the "
         "writes."},
        {5201, warning, none, dismissible,
         "Compare the tables fabric and cluster in both nodes' files, and their versions."},
        {5211, warning, none, 0, "Give both systems the same secret, with chpartnership -chapsecret."},
        {5212, warning, none, 0, "Upgrade the older system, which the event names."},
        {5213, warning, none, 0,
         "Mend what the event names: the network, the other system, or its side of the partnership."},
    });
    return table;
}

const Remedy& remedy_for(uint32_t event_id) {
    static constexpr Remedy unknown{0, Severity::warning, Risk::none, Remedy::dismissible,
                                    "Look up the event in the manual of the node that raised it."};
    const auto found = std::ranges::find(remedies(), event_id, &Remedy::event_id);
    return found != remedies().end() ? *found : unknown;
}

}  // namespace svc::mgmt
