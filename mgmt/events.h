// The events that management raises.
#pragma once

#include "core/event.h"

namespace svc::mgmt {

inline constexpr EventKind node_started{1001, false, "The node started"};
inline constexpr EventKind cache_lost{1002, true,
                                      "The cache's memory was lost while it may have held writes"};
inline constexpr EventKind vdisk_corrupt{1003, true,
                                         "The vdisk may have lost acknowledged writes, and is offline"};
inline constexpr EventKind vdisk_recovered{1004, false, "An admin accepted the vdisk's contents as they are"};
inline constexpr EventKind reservations_cleared{1005, false, "An admin cleared the reservations"};
inline constexpr EventKind too_many_mdisks{1006, true, "Some disks were left out"};
inline constexpr EventKind partner_missing{1007, true, "The node is without its partner"};
inline constexpr EventKind etcd_unusable{1008, true, "etcd cannot be used, so changes and failover wait"};
inline constexpr EventKind group_waiting{1009, true, "The node may not serve yet"};
inline constexpr EventKind node_restarted{1010, false, "The node restarts, as its group went on without it"};
inline constexpr EventKind node_abandoned{1011, false, "An admin gave up a node's cache"};
inline constexpr EventKind node_removed{1012, false, "An admin removed a node"};
inline constexpr EventKind node_late{1013, false, "A node has not confirmed a change yet"};
inline constexpr EventKind cache_set_aside{1014, false, "A damaged or outdated cache was set aside"};
inline constexpr EventKind copy_failed{1015, true, "The mdisk cannot take its copy of the configuration"};
inline constexpr EventKind system_recovered{1016, false, "The system was rebuilt by recoversystem"};
inline constexpr EventKind thin_warning{1020, true, "A thin copy has reached its warning level"};
inline constexpr EventKind pool_warning{1021, true, "The pool has reached its warning level"};
inline constexpr EventKind node_offline{1030, true, "The node is offline"};
// Only `health` tells of these two.
inline constexpr EventKind node_silent{1031, true, "The node cannot be asked, so its problems are missing"};
inline constexpr EventKind vdisk_offline{1032, true, "A vdisk that is mapped to a host is offline"};

}  // namespace svc::mgmt
