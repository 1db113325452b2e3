#include "tests/sim/history.h"

#include <fmt/core.h>

#include <algorithm>

namespace svc::sim {

Tick next_tick() {
    static Tick last = 1;
    return ++last;
}

History::History() : writes{{.acknowledged = 1, .durable = true}}, versions_(1) {}

void History::add_version(uint32_t cell, uint32_t write) {
    versions_.push_back({.write = write, .last_start = writes[write].start, .older = heads_[cell]});
    heads_[cell] = static_cast<uint32_t>(versions_.size() - 1);
}

uint32_t History::begin_write(uint32_t first, uint32_t count, uint32_t value) {
    const uint32_t write = next_write();
    writes.push_back({first, count, value, next_tick()});
    if (heads_.size() < first + count) heads_.resize(first + count);
    for (uint32_t cell = first; cell < first + count; ++cell) {
        if (heads_[cell] == 0) add_version(cell, 0);
        add_version(cell, write);
    }
    return write;
}

Tick History::first_end(const Version& version) const {
    return std::min(version.first_read_end, writes[version.write].acknowledged);
}

bool History::is_readable(uint32_t cell, const Version& version, Tick start) const {
    const Write& write = writes[version.write];
    if (write.refused || version.superseded) return false;
    const Tick own_end = first_end(version);
    const Tick own_start = std::max(version.last_start, start);
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        const Version& other = versions_[at];
        if (&other == &version || other.superseded || first_end(other) >= own_start) continue;
        if (own_end < other.last_start || write.given_up < writes[other.write].start) return false;
    }
    return true;
}

bool History::observe(uint32_t cell, uint32_t value, Tick start, Tick end) {
    if (!touched(cell)) return value == 0;
    Version* seen = nullptr;
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        Version& version = versions_[at];
        if (writes[version.write].value != value || !is_readable(cell, version, start)) continue;
        if (seen) return true;  // There is no telling which of the two it was, so nothing is learnt.
        seen = &version;
    }
    if (!seen) return false;
    if (writes[seen->write].atomic && first_end(*seen) == never) show_whole(seen->write, end);
    seen->first_read_end = std::min(seen->first_read_end, end);
    seen->last_start = std::max(seen->last_start, start);
    return true;
}

void History::show_whole(uint32_t write, Tick end) {
    for (uint32_t cell = writes[write].first; cell < writes[write].first + writes[write].count; ++cell)
        for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older)
            if (versions_[at].write == write) versions_[at].first_read_end = end;
}

bool History::may_be(uint32_t cell, uint32_t value, Tick start) const {
    if (!touched(cell)) return value == 0;
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older)
        if (writes[versions_[at].write].value == value && is_readable(cell, versions_[at], start))
            return true;
    return false;
}

bool History::may_differ_from(uint32_t cell, uint32_t value, Tick start) const {
    if (!touched(cell)) return value != 0;
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older)
        if (writes[versions_[at].write].value != value && is_readable(cell, versions_[at], start))
            return true;
    return false;
}

bool History::is_as_new_as(uint32_t cell, uint32_t value, uint32_t write) const {
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        const Write& other = writes[versions_[at].write];
        // Where an unmap may have followed, the back end may hold anything.
        if ((other.value == value || other.value == 0) && other.acknowledged > writes[write].start)
            return true;
    }
    return false;
}

uint32_t History::latest(uint32_t cell) const {
    return touched(cell) ? writes[versions_[heads_[cell]].write].value : 0;
}

void History::forgive(bool even_durable) {
    const auto stands = [&](const Write& write) { return write.durable && !even_durable; };
    for (const uint32_t head : heads_) {
        Tick floor = 0;
        for (uint32_t at = head; at != 0; at = versions_[at].older)
            if (stands(writes[versions_[at].write])) floor = std::max(floor, versions_[at].last_start);
        for (uint32_t at = head; at != 0; at = versions_[at].older) {
            Version& version = versions_[at];
            if (even_durable) version.superseded = false;
            if (stands(writes[version.write])) continue;
            version.superseded |= first_end(version) < floor;
            version.first_read_end = never;
            version.last_start = writes[version.write].start;
        }
    }
    const Tick tick = next_tick();
    for (Write& write : writes) {
        if (stands(write)) continue;
        if (write.acknowledged != never || write.given_up != never) write.given_up = tick;
        write.acknowledged = never;
        write.durable = write.atomic = false;
    }
}

std::string History::describe(uint32_t cell) const {
    if (!touched(cell)) return "\n  never written";
    const auto when = [](const char* what, Tick tick) {
        return tick == never ? "" : fmt::format(", {} {}", what, tick);
    };
    std::string text;
    for (uint32_t at = heads_[cell], shown = 0; at != 0 && shown < 12; at = versions_[at].older, ++shown) {
        const Version& version = versions_[at];
        const Write& write = writes[version.write];
        text +=
            fmt::format("\n  write {} of {}: began {}{}{}{}{}{}{}", version.write, write.value, write.start,
                        when("acknowledged", write.acknowledged), when("given up", write.given_up),
                        when("first read by", version.first_read_end),
                        when("last read from", version.last_start > write.start ? version.last_start : never),
                        write.durable ? ", durable" : "", write.refused ? ", refused" : "");
    }
    return text;
}

}  // namespace svc::sim
