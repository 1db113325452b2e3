// What the configuration says of a vdisk's layers and of FlashCopy mappings. Management stores it field for
// field, and changes it only through a `Draft`.
//
// A plan states what is wanted. What must be decided at once and without etcd, the vdisk's owner writes in
// the vdisk's `Marks`; it then reports that as `Findings`, and a draft folds those into the next plan.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "vdisk/placement.h"

namespace svc::vdisk {

// Of background copies. 0 pauses, 1 to 10 are 128 KiB/s, and each further ten double that.
inline constexpr uint32_t max_rate = 150;
inline constexpr uint32_t default_rate = 100;
constexpr uint64_t bytes_per_second(uint32_t rate) {
    return rate == 0 ? 0 : uint64_t{128 << 10} << (rate - 1) / 10;
}

inline constexpr size_t max_targets = 255;  // Of one source.

// One whole copy of a vdisk's data.
struct CopyPlan {
    bool operator==(const CopyPlan&) const = default;
    bool leaving() const { return successor != 0; }

    uint64_t id = 0;      // A serial.
    uint32_t number = 0;  // The copy_id that users see. A migration's two copies share one.
    uint64_t pool = 0;
    uint64_t extent_sectors = 0;  // The pool's. It may be 0 if the copy is thick.
    uint64_t image_mdisk = 0;     // If it has one, its placement gives only its sizes.
    Placement placement;
    Placement log;              // Of the regions in which copies may differ. Empty if there is one copy.
    bool log_is_first = false;  // The log has been kept for as long as there have been several copies.
    bool in_sync = true;        // As last reported. The marks overrule it.
    bool migrant = false;       // It is a migration's destination, and is not listed as a copy.
    uint64_t successor = 0;     // This copy goes once that one is in sync.
    uint64_t heir = 0;          // The serial of the vdisk that it then becomes, if any.
};

// Space that the vdisk no longer uses. It is free once the owner has reported so.
struct Shed {
    bool operator==(const Shed&) const = default;

    uint64_t revision = 0;  // Of the plan that gave it up.
    CopyPlan what;          // Of a mere piece, only the placement's runs are set.
};

// Units that are to leave an mdisk, one `Move` after another.
struct Evacuation {
    bool operator==(const Evacuation&) const = default;

    uint64_t from = 0;
    uint64_t to = 0;  // An mdisk; or 0 for any other of `to_pool`.
    uint64_t to_pool = 0;
    uint64_t copy = 0;     // Only this copy's extents go; or, if 0, all extents and all maps.
    uint64_t extents = 0;  // To move in all.
    uint64_t moved = 0;
};

struct Move {
    bool operator==(const Move&) const = default;

    uint64_t id = 0;  // A serial, or 0 if there is no move.
    bool chunks = false;
    StripedRun::Member from;
    StripedRun::Member to;
    uint64_t count = 0;
    bool cancelled = false;
};

// This side of a remote copy relationship. The two systems share no configuration: data moves only while one
// side is a running primary and the other a secondary.
struct Replica {
    enum class Role : uint8_t { idle, primary, secondary };

    bool operator==(const Replica&) const = default;
    explicit operator bool() const { return key != 0; }
    // A secondary that was opened in the middle of an update is being put back to its last consistent image.
    bool is_rolling_back() const { return role == Role::idle && frozen; }

    // These three are the same on both sides. Keys are random, with their top bit set so that none is a
    // serial.
    uint64_t key = 0;            // 0 if the vdisk is in no relationship.
    uint64_t set = 0;            // Its consistency group's key, or else its own.
    uint32_t cycle_seconds = 0;  // 0 if it is synchronous.
    uint64_t partner = 0;        // The other system's id.
    Role role = Role::idle;
    bool running = false;
    bool yielding = false;    // The primary takes no more writes, as it is about to become the secondary.
    bool consistent = false;  // The secondary has an image of the primary at one instant,
    int64_t freeze_time = 0;  // which is no earlier than this, in milliseconds since 1970.
    uint64_t change_vdisk = 0;
    bool owns_change_vdisk = false;  // That goes with the relationship.
    uint64_t snapshot_map = 0;       // Onto the change volume,
    uint64_t restore_map = 0;        // and back.

    bool frozen = false;  // The change volume has the secondary's consistent image, or the primary's cycle.
    uint64_t ticket = 0;  // Of the last `RemoteRequest` that was granted.
    bool removing = false;
    Placement log;  // Of the regions that have been written since both sides last agreed.
    uint64_t region_sectors = 0;
    bool log_is_first = false;
};

struct Plan {
    bool operator==(const Plan&) const = default;
    const CopyPlan* find_copy(uint64_t id) const;
    CopyPlan* find_copy(uint64_t id);
    const CopyPlan* migrant() const;
    bool is_migrating() const { return migrant() != nullptr || !evacuations.empty() || move.id != 0; }
    // It is shrinking, and its copies still have their old size.
    bool is_trimming() const { return copies.front().placement.sectors > sectors; }
    // Nothing is under way that needs its marks, so another I/O group could have it.
    bool is_simple() const { return copies.size() == 1 && !replica && !is_migrating() && !is_trimming(); }
    // All the space that it holds, but for its mappings' bitmaps.
    std::vector<Placement> holdings() const;
    // Those and the mdisks of images, in order.
    std::vector<uint64_t> mdisks() const;

    uint64_t serial = 0;
    uint64_t revision = 0;  // Rises with each change that its next owner must know of.
    uint32_t block_bytes = 512;
    uint64_t sectors = 0;
    std::vector<CopyPlan> copies;  // Reads go to the first that can serve them: the primary.
    uint64_t region_sectors = 0;   // Of the copies' logs.
    uint32_t sync_rate = default_rate;
    uint32_t migration_rate = default_rate;
    bool migration_paused = false;
    std::vector<Evacuation> evacuations;
    Move move;
    std::vector<Shed> shed;
    Replica replica;
    bool incomplete = false;  // It is the target of a FlashCopy that stopped, and is offline.
    bool retired = false;     // Removed: writes to it are dropped, and it keeps its space until released.
};

// A mapping that is `starting`, `copying` or `stopping` is a link in a tree. Its target has the grains that
// its bitmap says, and sees the others through its parent.
struct FlashPlan {
    enum class Phase : uint8_t { idle, starting, copying, stopping, stopped };

    bool operator==(const FlashPlan&) const = default;
    bool is_link() const { return phase != Phase::idle && phase != Phase::stopped; }
    // Changes to either vdisk are being recorded, so the next start copies only those.
    bool is_tracking() const { return incremental && run != 0 && !spoiled; }

    uint64_t serial = 0;
    uint64_t source = 0;
    uint64_t target = 0;
    uint64_t group = 0;          // Any serial that its consistency group's mappings share, or 0.
    uint32_t grain_sectors = 0;  // 64 or 256 KiB. When it is added, 0 takes what its neighbours have.
    uint32_t rate = 50;
    uint32_t clean_rate = 50;  // Users may set and list it. Cleaning runs at no less than `default_rate`.
    bool incremental = false;
    bool autodelete = false;
    Placement bitmap;
    bool controlled = false;  // It is a replica's, and users may only list it.
    bool vital = false;       // It never stops by itself: a write that it cannot keep up with fails.

    Phase phase = Phase::idle;
    bool prepared = false;      // Its vdisks write through.
    uint64_t run = 0;           // A serial for each start, which a group's mappings share.
    uint64_t previous_run = 0;  // That which an incremental start builds on, or 0.
    uint64_t base_run = 0;      // Pages of the bitmap from before this run count as blank.
    bool spoiled = false;       // The next start copies all.
    bool refused = false;       // The last start failed, and changed nothing.
    bool restoring = false;     // Other mappings depend on what the target held before.
    uint64_t anchor = 0;        // While it is starting: the vdisk whose marks say whether it has.
    uint64_t parent_vdisk = 0;
    uint64_t parent_map = 0;  // The link whose target is `parent_vdisk`; or 0 for that vdisk's own storage.
    int64_t start_time = 0;
};

// New versions of records, by serial. Nothing erases one.
struct Update {
    bool empty() const { return plans.empty() && flashes.empty(); }

    std::map<uint64_t, std::optional<Plan>> plans;
    std::map<uint64_t, std::optional<FlashPlan>> flashes;
};

}  // namespace svc::vdisk
