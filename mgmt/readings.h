// What a node's meters say, as a report carries it.
#pragma once

#include <string>
#include <vector>

#include "core/meter.h"

namespace svc::mgmt {

// Of one object, since it came to this node or the node started.
struct Reading {
    uint64_t serial = 0;  // 0 for the node itself.
    Nanos taken = 0;      // On that node's clock.
    Meter meter;
    uint64_t read_hits = 0;  // In the cache, which tells vdisks apart but not hosts.
    uint64_t read_misses = 0;
};

// So that they fit in one message between nodes. If there are this many, ask for those that follow.
inline constexpr size_t max_readings = 768;

// One row of lsnodestats.
struct Statistic {
    std::string name;
    double current = 0;
    double peak = 0;
    int64_t peak_time = 0;  // In Unix seconds.
};

}  // namespace svc::mgmt
