// The last transitions of every state machine on a shard, kept for `svcctl` to dump.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/clock.h"

namespace svc {

// A machine's table without its types. Making one adds it to `all_machines`.
struct MachineInfo {
    struct Edge {
        uint8_t from, event, to;
    };

    // The lists are enumerators, separated by commas.
    MachineInfo(std::string_view machine, std::string_view state_list, std::string_view event_list,
                std::vector<Edge> table);
    std::string mermaid_diagram() const;

    std::string_view name;
    std::vector<std::string_view> states;
    std::vector<std::string_view> events;
    std::vector<Edge> edges;
};

// Those that are linked into this program.
const std::vector<const MachineInfo*>& all_machines();

struct Transition {
    Nanos time;
    const MachineInfo* machine;
    const void* object;
    MachineInfo::Edge edge;
};

class TraceRing {
public:
    static constexpr uint64_t capacity = 4096;

    void record(const Transition& transition) { ring_[recorded_++ % capacity] = transition; }
    std::vector<Transition> oldest_first() const;

private:
    std::vector<Transition> ring_ = std::vector<Transition>(capacity);
    uint64_t recorded_ = 0;
};

}  // namespace svc
