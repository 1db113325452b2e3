// A state machine is a table, which drives the code, the trace and the diagrams:
//
//     struct DoorTable {
//         SVC_MACHINE("door", (shut, ajar), (push, pull))
//         static constexpr auto edges() {
//             using enum State;
//             using enum Event;
//             return std::to_array<Edge>({{shut, push, ajar}, {ajar, pull, shut}});
//         }
//     };
//     StateMachine<DoorTable> door;  // Starts in the first state.
//
// Whatever a peer can cause needs a row: an event with none is our bug, and stops the process.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/shard.h"

#define SVC_LIST(...) __VA_ARGS__
#define SVC_LIST_TEXT(...) #__VA_ARGS__
#define SVC_MACHINE(machine_name, states, events)                        \
    enum class State : uint8_t { SVC_LIST states };                      \
    enum class Event : uint8_t { SVC_LIST events };                      \
    struct Edge {                                                        \
        State from;                                                      \
        Event event;                                                     \
        State to;                                                        \
    };                                                                   \
    static constexpr std::string_view name = machine_name;               \
    static constexpr std::string_view state_list = SVC_LIST_TEXT states; \
    static constexpr std::string_view event_list = SVC_LIST_TEXT events;

namespace svc {

[[noreturn]] void panic_on_illegal_event(const MachineInfo& machine, uint8_t state, uint8_t event);

template <class Table>
class StateMachine {
public:
    using State = typename Table::State;
    using Event = typename Table::Event;

    State state() const { return state_; }
    bool in(State state) const { return state_ == state; }
    bool allows(Event event) const { return next(event) != no_edge; }

    State fire(Shard& shard, Event event) {
        const MachineInfo::Edge edge{number(state_), number(event), next(event)};
        if (edge.to == no_edge) panic_on_illegal_event(info, edge.from, edge.event);
        shard.trace().record({shard.now(), &info, this, edge});
        return state_ = static_cast<State>(edge.to);
    }

    static const MachineInfo info;

private:
    static constexpr uint8_t no_edge = 0xff;
    static constexpr size_t state_count = std::ranges::count(Table::state_list, ',') + 1;
    static constexpr size_t event_count = std::ranges::count(Table::event_list, ',') + 1;

    static constexpr uint8_t number(auto value) { return static_cast<uint8_t>(value); }

    static std::vector<MachineInfo::Edge> untyped_edges() {
        std::vector<MachineInfo::Edge> edges;
        for (const auto& [from, event, to] : Table::edges())
            edges.push_back({number(from), number(event), number(to)});
        return edges;
    }

    uint8_t next(Event event) const {
        static constexpr auto dense = [] {
            std::array<std::array<uint8_t, event_count>, state_count> table{};
            for (auto& row : table) row.fill(no_edge);
            for (const auto& edge : Table::edges()) {
                uint8_t& to = table[number(edge.from)][number(edge.event)];
                ASSERT(to == no_edge);  // Two rows for one state and event do not compile.
                to = number(edge.to);
            }
            return table;
        }();
        return dense[number(state_)][number(event)];
    }

    State state_{};
};

template <class Table>
const MachineInfo StateMachine<Table>::info{Table::name, Table::state_list, Table::event_list,
                                            untyped_edges()};

}  // namespace svc
