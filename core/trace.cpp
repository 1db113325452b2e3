#include "core/trace.h"

#include <fmt/core.h>

#include <algorithm>

namespace svc {
namespace {

std::vector<const MachineInfo*>& registry() {
    static std::vector<const MachineInfo*> machines;
    return machines;
}

std::vector<std::string_view> split_names(std::string_view list) {
    std::vector<std::string_view> names;
    for (size_t at = 0; (at = list.find_first_not_of(", ", at)) != std::string_view::npos;) {
        names.push_back(list.substr(at, list.find_first_of(", ", at) - at));
        at += names.back().size();
    }
    return names;
}

}  // namespace

MachineInfo::MachineInfo(std::string_view machine, std::string_view state_list, std::string_view event_list,
                         std::vector<Edge> table)
    : name(machine),
      states(split_names(state_list)),
      events(split_names(event_list)),
      edges(std::move(table)) {
    registry().push_back(this);
}

std::string MachineInfo::mermaid_diagram() const {
    std::string text = "stateDiagram-v2\n";
    for (const Edge& edge : edges)
        text += fmt::format("  {} --> {}: {}\n", states[edge.from], states[edge.to], events[edge.event]);
    return text;
}

const std::vector<const MachineInfo*>& all_machines() { return registry(); }

std::vector<Transition> TraceRing::oldest_first() const {
    std::vector<Transition> transitions;
    for (uint64_t i = recorded_ - std::min(recorded_, capacity); i < recorded_; ++i)
        transitions.push_back(ring_[i % capacity]);
    return transitions;
}

}  // namespace svc
