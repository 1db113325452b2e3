#pragma once

#include "core/event.h"

namespace svc::vdisk {

inline constexpr EventKind map_unreadable{3001, true, "Part of a vdisk's map cannot be used"};
inline constexpr EventKind map_repaired{3002, false,
                                        "A damaged copy of a vdisk's map was rewritten from its twin"};
inline constexpr EventKind atomic_write_lost{3003, false,
                                             "An interrupted atomic write could not be completed"};

}  // namespace svc::vdisk
