// What a vdisk's owner tells management. Findings stay true however late they are acted on, but only
// wishes count once the plan has a newer revision.
#pragma once

#include <cstdint>
#include <vector>

#include "vdisk/marks.h"

namespace svc::vdisk {

// Of a thin copy, in extents.
struct Wish {
    uint64_t copy = 0;
    uint64_t needed = 0;   // Writes are waiting unless it has this many.
    uint64_t wanted = 0;   // Fewer than it has, if it would give some back.
    uint64_t vacated = 0;  // The id of a ceiling above which it will never again use anything.
    uint64_t ticket = 0;
    bool is_overdue = false;  // Writes have waited long enough for space that is expected back.
};

// Of a set of replicas, by its first vdisk.
struct RemoteRequest {
    enum class Kind : uint8_t {
        none,
        freeze,     // The primary wants a new snapshot; the secondary, one if it is consistent and has none.
        thaw,       // The secondary is consistent as of `freeze_time`, and neither side needs its snapshot.
        release,    // The primary gives up its cycle.
        roll_back,  // No more of the update can land.
    };

    Kind kind = Kind::none;
    uint64_t ticket = 0;
    int64_t freeze_time = 0;
};

struct Findings {
    uint64_t vdisk = 0;
    uint64_t revision = 0;  // Of the plan that it acts on.
    Marks marks;
    std::vector<Wish> wishes;
    uint64_t cleaned =
        0;  // The link onto it, once the children that it will hand to its parent can do without it.
    std::vector<uint64_t> unsettled;  // The mdisks of shed space on which a write may still land.
    uint64_t abandoned_move = 0;
    bool trimmed = false;
    RemoteRequest remote;
};

// A pool has no extent for the writes that were waiting at this ticket.
struct Denial {
    uint64_t vdisk = 0;
    uint64_t copy = 0;
    uint64_t ticket = 0;
};

// For listings. Progress is in percent.
struct CopyFacts {
    uint64_t id = 0;
    bool online = false;
    bool in_sync = false;
    uint32_t progress = 0;
    uint64_t used_sectors = 0;  // Of a thin copy: its grains, and those promised to writes in the cache.
};

struct FlashFacts {
    uint64_t serial = 0;
    bool ready = false;  // It is prepared, and its vdisks are drained.
    uint32_t progress = 0;
    uint32_t clean_progress = 100;
    uint32_t difference = 100;  // What the next start would copy.
};

struct Facts {
    std::vector<CopyFacts> copies;
    std::vector<FlashFacts> flashes;  // Those of which it is the target.
    uint32_t move_progress = 0;
};

}  // namespace svc::vdisk
