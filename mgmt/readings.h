// What a node's meters say, as a report carries it.
#pragma once

#include <array>
#include <vector>

#include "core/meter.h"

namespace svc::mgmt {

// Bits, which go between nodes. A node's own meter is always read.
enum Metered : uint8_t { metered_node = 0, metered_vdisks = 1, metered_hosts = 2, metered_mdisks = 4 };

// Of one object, since it came to this node or the node started.
struct Reading {
    uint64_t serial = 0;  // 0 for the node itself.
    Meter meter;
};

// So that they fit in one message between nodes. If there are this many, ask for those that follow.
inline constexpr size_t max_readings = 768;

// One second of a shard, a node or a system: those of the parts add up to that of the whole.
struct Sample {
    // The numbers go between nodes. Each flow has three: requests, bytes and the sum of their latencies.
    enum Index : uint8_t {
        vdisk_reads = 0,
        vdisk_writes = 3,
        mdisk_reads = 6,
        mdisk_writes = 9,
        iscsi = 12,
        iser = 15,
        busy_time = 18,
        shard_time,
        // Those above are rates, and these are levels.
        dirty_pages,
        used_pages,
        cache_pages,
        count,
    };

    std::array<uint64_t, count> values{};
};

inline constexpr size_t max_samples = 300;

// Both have the newest first.
void add_samples(std::vector<Sample>& sums, const std::vector<Sample>& part);

}  // namespace svc::mgmt
