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

}  // namespace svc::mgmt
