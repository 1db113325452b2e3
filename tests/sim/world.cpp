#include "tests/sim/world.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <queue>
#include <utility>

#include "core/assert.h"
#include "tests/support/test_shard.h"

namespace svc::sim {
namespace {

// Far more than any seed needs. Beyond it something spins.
constexpr uint64_t max_actions = 5'000'000;

struct Due {
    bool operator<(const Due& other) const {
        return time != other.time ? time > other.time : order > other.order;
    }

    Nanos time;
    uint32_t order;
    uint32_t slot;
    char scene;
};

Report* current_report = nullptr;
bool telling = false;
test::SeededRandom dice(0);
std::priority_queue<Due> agenda;
std::vector<Action> actions;
std::vector<uint32_t> free_slots;
uint32_t actions_set = 0;

std::vector<const Counter*>& all_counters() {
    static std::vector<const Counter*> list;
    return list;
}

}  // namespace

void begin_world(uint64_t seed, Report& report, bool tracing) {
    current_report = &report;
    telling = tracing;
    dice = test::SeededRandom(test::SeededRandom(seed).next());
}

Report& report() { return *current_report; }
Nanos now() { return current_report->simulated; }

void after(Nanos delay, Action action) {
    if (++actions_set > max_actions) fail("the nodes are busy without end");
    if (free_slots.empty()) {
        free_slots.push_back(static_cast<uint32_t>(actions.size()));
        actions.emplace_back();
    }
    actions[free_slots.back()] = std::move(action);
    agenda.push({now() + std::max<Nanos>(delay, 0), actions_set, free_slots.back(), scene()});
    free_slots.pop_back();
}

bool run_until(const std::function<bool()>& condition, Nanos limit) {
    const Nanos end = now() + limit;
    while (!condition()) {
        if (agenda.empty() || agenda.top().time > end) {
            current_report->simulated = std::max(now(), end);
            return false;
        }
        const Due due = agenda.top();
        agenda.pop();
        current_report->simulated = due.time;
        add_to_hash(due.time + due.order);
        const Action action = std::move(actions[due.slot]);
        free_slots.push_back(due.slot);
        const char outer = std::exchange(scene(), due.scene);
        action();
        scene() = outer;
    }
    return true;
}

void run_for(Nanos duration) {
    run_until([] { return false; }, duration);
}

uint64_t below(uint64_t limit) { return dice.below(limit); }

int64_t spread(int64_t low, int64_t high) {
    const int64_t floor = low << below(std::bit_width(static_cast<uint64_t>(high / low)));
    return between(floor, std::min(2 * floor, high));
}

void add_to_hash(uint64_t value) {
    current_report->hash = std::rotl(current_report->hash ^ value, 23) * 0x9e3779b97f4a7c15;
}

bool tracing() { return telling; }

char& scene() {
    static char current = ' ';
    return current;
}

void write_story(const std::string& line) {
    fmt::print("{:3}.{:06} {} {}\n", now() / second, now() % second / microsecond, scene(), line);
}

void end_in_failure(const std::string& why) {
    auto& text = current_report->failure;
    why.copy(text.data(), text.size() - 1);
    std::fflush(stdout);
    _exit(1);
}

Counter::Counter(const char* heading, const char* what)
    : group(heading), name(what), index(all_counters().size()) {
    ASSERT(index < Report::max_counters);
    all_counters().push_back(this);
}

const std::vector<const Counter*>& Counter::all() { return all_counters(); }

}  // namespace svc::sim
