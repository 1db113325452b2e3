#include "core/state_machine.h"

#include <catch2/catch.hpp>

#include "tests/support/test_shard.h"

namespace svc {
namespace {

struct DoorTable {
    SVC_MACHINE("door", (shut, ajar), (push, pull))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({{shut, push, ajar}, {ajar, pull, shut}});
    }
};
using Door = StateMachine<DoorTable>;

TEST_CASE("A machine follows its table and leaves a trace", "[state_machine]") {
    test::TestShard shard;
    Door door;
    CHECK_FALSE(door.allows(Door::Event::pull));
    CHECK(door.fire(shard, Door::Event::push) == Door::State::ajar);

    const auto trace = shard.trace().oldest_first();
    REQUIRE(trace.size() == 1);
    CHECK(trace[0].machine->name == "door");
    CHECK(trace[0].machine->events[trace[0].edge.event] == "push");
    CHECK(trace[0].machine->states[trace[0].edge.to] == "ajar");
}

TEST_CASE("The trace ring keeps the newest transitions", "[state_machine]") {
    TraceRing ring;
    for (Nanos time = 0; time < 5000; ++time) ring.record({.time = time});
    const auto trace = ring.oldest_first();
    REQUIRE(trace.size() == TraceRing::capacity);
    CHECK(trace.front().time == 5000 - 4096);
    CHECK(trace.back().time == 4999);
}

TEST_CASE("The table draws its own diagram", "[state_machine]") {
    CHECK(Door::info.mermaid_diagram() == "stateDiagram-v2\n  shut --> ajar: push\n  ajar --> shut: pull\n");
    CHECK(std::ranges::count(all_machines(), &Door::info) == 1);
}

}  // namespace
}  // namespace svc
