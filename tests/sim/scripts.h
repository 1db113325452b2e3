// Stories that once went wrong, or that seeds seldom tell. Unlike a seed, a script keeps its meaning when the
// code changes. The seed still draws its geometry and timing.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace svc::sim {

struct Script {
    std::string_view name;
    void (*run)(const std::string& folder);
};

// The first three are no scripts: their seeds draw the faults too.
std::span<const Script> scripts();

}  // namespace svc::sim
