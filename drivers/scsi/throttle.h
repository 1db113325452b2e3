// Limits on the commands and bytes of all the disks or hosts that are given the same one, on any shards.
#pragma once

#include <memory>
#include <vector>

#include "core/rate_limit.h"

namespace svc::scsi {

struct Throttle {
    // Either limit may be 0, for none. To change one, make a new throttle.
    Throttle(uint64_t number, uint64_t commands_per_second, uint64_t bytes_per_second, bool on_both_nodes)
        : serial(number), spans_pair(on_both_nodes), commands(commands_per_second), bytes(bytes_per_second) {}

    const uint64_t serial;  // The same on both nodes of a pair.
    const bool spans_pair;  // Each node may own some of its disks.
    RateLimit commands;
    RateLimit bytes;

    // What the partner has yet to hear of.
    uint32_t untold_commands = 0;
    uint64_t untold_bytes = 0;
};

using Throttles = std::vector<std::shared_ptr<Throttle>>;

}  // namespace svc::scsi
