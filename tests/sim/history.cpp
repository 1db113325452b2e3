#include "tests/sim/history.h"

#include <fmt/core.h>

#include <algorithm>

#include "tests/sim/origin.h"
#include "tests/sim/stamp.h"

namespace svc::sim {

Tick next_tick() {
    static Tick last = 1;
    return ++last;
}

std::string describe_value(uint32_t value) {
    const Stamp stamp = Stamp::from(value, 0);
    return stamp.vdisk == 0 ? std::to_string(value) : fmt::format("{}.{}", stamp.vdisk, stamp.write);
}

History::History() : writes{{.acknowledged = 1, .durable = true}}, versions_(1) {}

void History::add_version(uint32_t cell, uint32_t write) {
    versions_.push_back({.write = write, .last_start = writes[write].start, .older = heads_[cell]});
    heads_[cell] = static_cast<uint32_t>(versions_.size() - 1);
}

uint32_t History::begin_write(uint32_t first, uint32_t count, uint32_t value) {
    const uint32_t write = next_write();
    writes.push_back({first, count, value, next_tick()});
    for (uint32_t cell = first; cell < first + count; ++cell) {
        touch(cell);
        add_version(cell, write);
    }
    return write;
}

uint32_t History::begin_sweep(uint32_t first, uint32_t count, Origin* origin) {
    sweeps_.push_back(next_write());
    writes.push_back(
        {.first = first, .count = count, .start = next_tick(), .durable = true, .origin = origin});
    for (uint32_t cell = first; cell < std::min<size_t>(first + count, heads_.size()); ++cell)
        if (touched(cell)) add_version(cell, sweeps_.back());
    return sweeps_.back();
}

void History::touch(uint32_t cell) {
    if (touched(cell)) return;
    if (heads_.size() <= cell) heads_.resize(cell + 1);
    add_version(cell, 0);
    for (const uint32_t sweep : sweeps_)
        if (cell - writes[sweep].first < writes[sweep].count) add_version(cell, sweep);
}

Tick History::first_end(const Version& version) const {
    return std::min(version.first_read_end, writes[version.write].acknowledged);
}

bool History::is_readable(uint32_t cell, const Version& version, Tick start, Tick end) const {
    const Write& write = writes[version.write];
    if (write.refused || version.superseded || write.start > end) return false;
    const Tick own_end = std::min(first_end(version), end);
    const Tick own_start = std::max(version.last_start, start);
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        const Version& other = versions_[at];
        if (&other == &version || other.superseded || first_end(other) >= own_start) continue;
        if (own_end < other.last_start || write.given_up < writes[other.write].start) return false;
    }
    return true;
}

History::Match History::find(uint32_t cell, uint32_t value, Tick start, Tick end) {
    touch(cell);
    Match match;
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        Version& version = versions_[at];
        Origin* const origin = writes[version.write].origin;
        if (origin == nullptr && writes[version.write].value != value) continue;
        if (!is_readable(cell, version, start, end) || (origin != nullptr && !origin->could_be(cell, value)))
            continue;
        if (match.version != nullptr) return {&version, false};
        match = {&version, true};
    }
    return match;
}

void History::learn(uint32_t cell, Version& seen, uint32_t value, Tick start, Tick end) {
    const Write& write = writes[seen.write];
    if (write.atomic && first_end(seen) == never) show_whole(seen.write, end);
    seen.first_read_end = std::min(seen.first_read_end, end);
    seen.last_start = std::max(seen.last_start, start);
    if (write.origin != nullptr) write.origin->learn(cell, value, end);
}

bool History::observe(uint32_t cell, uint32_t value, Tick start, Tick end) {
    if (is_blank(cell)) return value == 0;
    const Match match = find(cell, value, start, end);
    if (match.sure) learn(cell, *match.version, value, start, end);
    return match.version != nullptr;
}

void History::observe_within(uint32_t cell, uint32_t value, Tick& earliest, Tick& latest) {
    if (is_blank(cell)) return;
    const Match match = find(cell, value, earliest, latest);
    if (!match.sure) return;
    earliest = std::max(earliest, writes[match.version->write].start);
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older)
        if (first_end(*match.version) < writes[versions_[at].write].start)
            latest = std::min(latest, first_end(versions_[at]));
    learn(cell, *match.version, value, earliest, latest);
}

void History::show_whole(uint32_t write, Tick end) {
    for (uint32_t cell = writes[write].first; cell < writes[write].first + writes[write].count; ++cell)
        for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older)
            if (versions_[at].write == write)
                versions_[at].first_read_end = std::min(versions_[at].first_read_end, end);
}

bool History::may_be(uint32_t cell, uint32_t value, Tick start, Tick end) {
    return is_blank(cell) ? value == 0 : find(cell, value, start, end).version != nullptr;
}

bool History::may_differ_from(uint32_t cell, uint32_t value, Tick start) {
    touch(cell);
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        const Write& write = writes[versions_[at].write];
        const bool same = write.origin != nullptr
                              ? write.origin->is_settled(cell) && write.origin->guess(cell) == value
                              : write.value == value;
        if (!same && is_readable(cell, versions_[at], start, never)) return true;
    }
    return false;
}

bool History::is_as_new_as(uint32_t cell, uint32_t value, uint32_t write) const {
    for (uint32_t at = heads_[cell]; at != 0; at = versions_[at].older) {
        const Write& other = writes[versions_[at].write];
        // Where an unmap or a sweep may have followed, the back end may hold anything.
        if ((other.value == value || other.value == 0) && !other.refused &&
            other.acknowledged > writes[write].start)
            return true;
    }
    return false;
}

uint32_t History::latest(uint32_t cell) const {
    const Write& write = writes[touched(cell) ? versions_[heads_[cell]].write : 0];
    return write.origin != nullptr ? write.origin->guess(cell) : write.value;
}

void History::forgive(bool even_durable) {
    const auto stands = [&](const Write& write) { return write.durable && !even_durable; };
    for (const uint32_t head : heads_) {
        Tick floor = 0;
        for (uint32_t at = head; at != 0; at = versions_[at].older)
            if (const Write& write = writes[versions_[at].write];
                stands(write) && write.acknowledged != never)
                floor = std::max(floor, versions_[at].last_start);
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

std::string History::describe(uint32_t cell, bool with_origins) const {
    if (!touched(cell)) return "\n  never written";
    const auto when = [](const char* what, Tick tick) {
        return tick == never ? "" : fmt::format(", {} {}", what, tick);
    };
    std::string text;
    for (uint32_t at = heads_[cell], shown = 0; at != 0 && shown < 12; at = versions_[at].older, ++shown) {
        const Version& version = versions_[at];
        const Write& write = writes[version.write];
        const std::string value = write.origin == nullptr ? describe_value(write.value)
                                  : with_origins          ? write.origin->describe(cell)
                                                          : "a copy";
        text +=
            fmt::format("\n  write {} of {}: began {}{}{}{}{}{}{}", version.write, value, write.start,
                        when("acknowledged", write.acknowledged), when("given up", write.given_up),
                        when("first read by", version.first_read_end),
                        when("last read from", version.last_start > write.start ? version.last_start : never),
                        write.durable ? ", durable" : "", write.refused ? ", refused" : "");
    }
    return text;
}

}  // namespace svc::sim
