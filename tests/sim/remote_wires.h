// The network between two systems. Each node dials each node of the other, and dials again when a wire ends.
#pragma once

#include <deque>

#include "tests/sim/site.h"

namespace svc::sim {

class RemoteWires {
public:
    // The systems' ids are 1 and 2.
    RemoteWires(Site& first, Site& other);

    // Some wires break, or fall silent, or slow down, for about that long.
    void strike(Nanos duration);
    // Runs as a node of that system sends a message.
    std::function<void(uint64_t system)> on_message = [](uint64_t) {};

private:
    class End;

    // From one node to one node of the other system.
    struct Route {
        uint64_t system = 0;
        uint32_t from = 0;
        uint32_t to = 0;
        End* dialled = nullptr;
        Nanos silent_until = 0;  // What is sent meanwhile is kept, as TCP would keep it.
    };

    void tend(Route& route);
    void dial(Route& route);

    std::array<Site*, 2> sites_;
    std::deque<Route> routes_;
    const Nanos delay_;
    const uint64_t bytes_per_second_;  // Of copies, or 0.
    Nanos extra_delay_ = 0;
};

}  // namespace svc::sim
