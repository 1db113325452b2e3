// What management and the back end tell each other about mdisks and their paths.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/clock.h"
#include "core/meter.h"

namespace svc::backend {

inline constexpr uint32_t max_mdisks = 4096;
inline constexpr uint32_t max_paths = 16;  // Of one mdisk.
inline constexpr uint32_t max_actuators = 16;
inline constexpr uint32_t max_queue_depth = 256;
// The start of a managed mdisk that belongs to the back end.
inline constexpr uint64_t label_area_bytes = 1 << 20;

struct Timeouts {
    Nanos io = 10 * second;       // A SCSI path that answers nothing for this long has failed.
    Nanos no_path = 30 * second;  // Requests queue this long after the last path fails.
    Nanos probe = 2 * second;     // Between attempts to bring a path back, and between rescans.
};

enum class Balancer : uint8_t { dynamic, round_robin };

struct Tuning {
    static constexpr int32_t inject_auto = -1;
    static constexpr int32_t inject_off = 0;

    Balancer balancer = Balancer::dynamic;
    bool merge = true;
    uint32_t queue_depth = 32;     // Commands in flight on all paths together: 1 to `max_queue_depth`.
    uint32_t actuators = 0;        // Equal ranges, up to `max_actuators`; 0 takes the disk's own word.
    int32_t inject = inject_auto;  // Or a threshold, up to `max_queue_depth`.
};

enum class MdiskMode : uint8_t { unmanaged, managed, image };

// All that must be stored about an mdisk. Only `serial` and `tuning` are management's to choose.
struct MdiskRecord {
    uint64_t serial = 0;      // Never 0 once added, and never reused.
    std::string identity;     // A WWID, or a canonical path. Not unique: two disks may claim one.
    std::string fingerprint;  // Opaque text that tells the disk from a copy of it.
    MdiskMode mode = MdiskMode::unmanaged;
    uint64_t sectors = 0;       // When it was labelled or imported; if unmanaged, when it was found.
    uint64_t extent_bytes = 0;  // Of a managed mdisk.
    Tuning tuning;
};

enum class MdiskState : uint8_t { online, degraded, offline };

struct PathStatus {
    std::string name;   // Holds no secret.
    std::string state;  // "active", "standby", "failed", "held" or "excluded".
    std::string group;  // "optimized", "non-optimized", "standby" or "unavailable".
    std::string link;
    double share = 0;   // Of the mdisk's recent bytes, from 0 to 1.
    Nanos latency = 0;  // A recent average.
    uint64_t commands = 0;
    uint64_t bytes = 0;
    uint64_t errors = 0;
    std::string last_error;
    Tally reads;  // Of the commands that succeeded.
    Tally writes;
};

struct MdiskStatus {
    MdiskState state = MdiskState::offline;
    std::string reason;  // Why it is offline.
    std::string name;    // Of its first path: where the disk is now.
    uint64_t sectors = 0;
    uint32_t block_bytes = 0;
    std::string controller;  // Vendor and product, "file" or "block device".
    std::string fencing;     // "reservation", "lock", "lease" or "none".
    uint32_t actuators = 1;
    uint32_t inject_threshold = 0;  // The one in force.
    uint32_t active_paths = 0;
    uint64_t requests = 0;  // From above.
    uint64_t commands = 0;  // To the disk, after merging and splitting.
    uint64_t injected = 0;
    std::vector<PathStatus> paths;
};

}  // namespace svc::backend
