#include "tests/support/test_shard.h"

#include <algorithm>
#include <cstring>

namespace svc::test {

uint64_t SeededRandom::step() {  // SplitMix64, which gives the same numbers with every library.
    uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

void SeededRandom::fill(std::span<std::byte> bytes) {
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
        const uint64_t value = step();
        std::memcpy(&bytes[at], &value, std::min(sizeof value, bytes.size() - at));
    }
}

void RecordedEvents::raise(const EventKind& kind, EventObject object, std::string detail) {
    entries.push_back({kind.id, object, std::move(detail)});
}

void RecordedEvents::clear(const EventKind& kind, EventObject object) {
    for (Entry& entry : entries)
        if (entry.id == kind.id && entry.object.serial == object.serial) entry.cleared = true;
}

bool RecordedEvents::is_raised(const EventKind& kind) const {
    return std::ranges::any_of(entries,
                               [&](const Entry& entry) { return entry.id == kind.id && !entry.cleared; });
}

void TestShard::settle() {
    begin_turn();
    while (finish_turn()) {
    }
}

void TestShard::advance(Nanos duration) {
    run_until([] { return false; }, duration);
}

bool TestShard::run_until(const std::function<bool()>& condition, Nanos limit) {
    const Nanos end = fake_clock.time + limit;
    for (settle(); !condition(); settle()) {
        if (fake_clock.time >= end) return false;
        fake_clock.time = std::min(end, next_deadline().value_or(end));
    }
    return true;
}

}  // namespace svc::test
