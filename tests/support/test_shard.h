// A shard on a clock that moves only when told to, with seeded randomness and a record of its events.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/shard.h"

namespace svc::test {

class FakeClock final : public Clock {
public:
    Nanos now() const override { return time; }
    Nanos time = second;
};

class SeededRandom final : public Random {
public:
    explicit SeededRandom(uint64_t seed) : state_(seed) {}
    void fill(std::span<std::byte> bytes) override;
    uint64_t below(uint64_t limit) { return step() % limit; }
    bool one_in(uint64_t odds) { return below(odds) == 0; }

private:
    uint64_t step();
    uint64_t state_;
};

class RecordedEvents final : public EventSink {
public:
    struct Entry {
        uint32_t id;
        EventObject object;
        std::string detail;
        bool cleared = false;
    };

    void raise(const EventKind& kind, EventObject object, std::string detail) override;
    void clear(const EventKind& kind, EventObject object) override;
    bool is_raised(const EventKind& kind) const;

    std::vector<Entry> entries;
};

struct World {
    FakeClock fake_clock;
    SeededRandom dice;
    RecordedEvents recorded;
};

class TestShard : public World, public Shard {
public:
    explicit TestShard(uint64_t seed = 1)
        : World{{}, SeededRandom(seed), {}}, Shard(fake_clock, dice, recorded) {}

    // Turns until nothing is left to run, without moving the clock.
    void settle();
    // Moves the clock on, from one timer to the next.
    void advance(Nanos duration);
    // The same until `condition` holds. False if it does not within `limit`.
    bool run_until(const std::function<bool()>& condition, Nanos limit = 600 * second);
};

}  // namespace svc::test
