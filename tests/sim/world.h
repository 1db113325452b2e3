// True time, the dice and the story of one seed. Each seed has a process to itself, so these are global, and
// nothing is ever torn down.
#pragma once

#include <fmt/core.h>

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "core/clock.h"

namespace svc::sim {

using Action = std::function<void()>;

// What a seed's process leaves for its parent, in memory that they share.
struct Report {
    static constexpr size_t max_counters = 224;
    static constexpr size_t max_edges = 1024;

    uint64_t hash = 0;  // Of all that happened, and when.
    Nanos simulated = 0;
    bool passed = false;
    std::array<char, 4096> failure{};
    std::array<uint32_t, max_counters> counts{};
    std::array<bool, max_edges> edges{};  // Those of `all_machines`, one machine after the other.
};

void begin_world(uint64_t seed, Report& report, bool tracing);
Report& report();

Nanos now();
// Actions that are due at one instant run in the order in which they were set.
void after(Nanos delay, Action action);
// Skips from one action to the next. False if `condition` does not hold within `limit`.
bool run_until(const std::function<bool()>& condition, Nanos limit);
void run_for(Nanos duration);

uint64_t below(uint64_t limit);
inline bool one_in(uint64_t odds) { return odds != 0 && below(odds) == 0; }  // Never, for 0.
inline int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(below(static_cast<uint64_t>(high - low + 1)));
}
// Every order of magnitude is as likely as any other.
int64_t spread(int64_t low, int64_t high);
template <class T>
T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
}

void add_to_hash(uint64_t value);
bool tracing();
// The system that the story is about, if there are two. An action inherits it from whatever set it.
char& scene();
void write_story(const std::string& line);
[[noreturn]] void end_in_failure(const std::string& why);

template <class... Arguments>
void say(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    if (tracing()) write_story(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

template <class... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    end_in_failure(fmt::vformat(format, fmt::make_format_args(arguments...)));
}

// A line of the summary. Define each at namespace scope, so that those that no seed reaches are listed too.
class Counter {
public:
    Counter(const char* heading, const char* what);
    static const std::vector<const Counter*>& all();

    void operator()() const { ++report().counts[index]; }

    const char* const group;
    const char* const name;
    const size_t index;
};

}  // namespace svc::sim
