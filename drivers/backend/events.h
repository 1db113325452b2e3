// The back end's events. All but one are about an mdisk.
#pragma once

#include "core/event.h"

namespace svc::backend::events {

inline constexpr EventKind mdisk_offline{2001, true, "Mdisk is offline"};
inline constexpr EventKind mdisk_online{2002, false, "Mdisk is back online"};
inline constexpr EventKind disk_error{2003, true, "Mdisk failed a request"};
inline constexpr EventKind path_down{2010, true, "Mdisk has a path that cannot be used"};
inline constexpr EventKind path_changed{2011, false, "Path changed state"};
inline constexpr EventKind path_unopened{2012, true, "A configured path cannot be opened"};
inline constexpr EventKind fenced{2020, false, "Earlier logins were fenced"};

}  // namespace svc::backend::events
