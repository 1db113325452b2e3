#pragma once

#include "core/event.h"

namespace svc::vdisk {

inline constexpr EventKind map_unreadable{3001, true, "Part of a vdisk's map cannot be used"};
inline constexpr EventKind map_repaired{3002, false,
                                        "A damaged copy of a vdisk's map was rewritten from its twin"};
inline constexpr EventKind atomic_write_lost{3003, false,
                                             "An interrupted atomic write could not be completed"};
inline constexpr EventKind thin_full{3004, true, "A write to a thin vdisk found no space"};
inline constexpr EventKind copy_stale{3005, true, "A copy of a vdisk missed a write, and is out of sync"};
inline constexpr EventKind flashcopy_stopped{3006, true, "A FlashCopy onto a vdisk stopped"};
inline constexpr EventKind copying_blocked{3007, true, "A background copy cannot go on"};
inline constexpr EventKind move_abandoned{3008, false, "A move of extents was given up"};

inline constexpr EventKind remote_interrupted{3010, true, "A vdisk's remote copy is interrupted"};
inline constexpr EventKind remote_late{3011, true, "A vdisk's remote copy is older than twice its period"};

}  // namespace svc::vdisk
