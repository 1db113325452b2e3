#include "tests/sim/remote_timeline.h"

#include <algorithm>
#include <span>

#include "tests/sim/world.h"

namespace svc::sim {
namespace {

constexpr uint64_t anything = UINT64_MAX;

std::string describe_time(Nanos time) {
    return time == Timeline::forever ? "never"
                                     : fmt::format("{}.{:06}", time / second, time % second / microsecond);
}

}  // namespace

Nanos moment() {
    static Nanos last = 0;
    return last = std::max(last + 1, now());
}

uint64_t word_of(uint32_t member, uint32_t sector, uint32_t write) {
    return write == 0 ? 0 : uint64_t{0x5e00 + member} << 48 | uint64_t{sector} << 24 | write;
}

Timeline::Timeline(uint32_t members)
    : sectors_(members, std::vector<Entries>(max_sectors)), writes_(members) {
    for (uint32_t member = 0; member < members; ++member) forget(member, 0);
}

Timeline::Write& Timeline::begin_write(uint32_t member, uint32_t first, uint32_t count, uint32_t number) {
    Write& write = writes_[member].emplace_back(Write{moment()});
    for (uint32_t sector = first; sector < first + count; ++sector)
        sectors_[member].at(sector).push_back({word_of(member, sector, number), &write});
    return write;
}

void Timeline::note_flush(uint32_t member, Nanos start) {
    const Nanos end = moment();
    for (Write& write : writes_[member])
        if (write.acknowledged < start) write.stable = std::min(write.stable, end);
}

void Timeline::note_loss(uint32_t member) {
    const Nanos time = moment();
    const Write& revival = writes_[member].emplace_back(Write{time, time});
    for (Entries& entries : sectors_[member]) {
        Nanos last_stable = 0;
        for (const Entry& entry : entries)
            if (entry.write->stable != forever) last_stable = std::max(last_stable, entry.write->start);
        std::vector<uint64_t> words;
        for (const Entry& entry : entries)
            if (entry.write->end >= last_stable && std::ranges::count(words, entry.word) == 0)
                words.push_back(entry.word);
        if (words.size() > 1)
            for (const uint64_t word : words) entries.push_back({word, &revival});
    }
}

void Timeline::forget(uint32_t member, Nanos start) {
    const Write& write = writes_[member].emplace_back(Write{start, start});
    for (Entries& entries : sectors_[member]) entries.push_back({anything, &write});
}

void Timeline::rebase(const Image& image, Nanos start) {
    for (uint32_t member = 0; member < image.size(); ++member) {
        for (Write& write : writes_[member]) write.end = std::min(write.end, start - 1);
        const Write& base = writes_[member].emplace_back(Write{start, start, start, start});
        for (size_t sector = 0; sector < image[member].size(); ++sector)
            sectors_[member][sector].push_back({image[member][sector], &base});
    }
}

// A write may show from its start until one that began after its end is acknowledged.
std::vector<Timeline::Period> Timeline::periods_of(const Entries& entries, uint64_t word,
                                                   const Bounds& bounds) {
    std::vector<Period> periods;
    for (const Entry& entry : entries) {
        if (entry.word != word && entry.word != anything) continue;
        Period period{entry.write->start, forever};
        for (const Entry& other : entries) {
            const Write& later = *other.write;
            if (later.start <= entry.write->end) continue;
            if (later.acknowledged < bounds.drained) period.to = std::min(period.to, later.acknowledged);
            if (bounds.keeps_stable) period.to = std::min(period.to, later.stable);
        }
        if (period.from > bounds.latest || period.to <= bounds.earliest) continue;
        periods.push_back(period);
    }
    // Ones that overlap would multiply with each sector.
    std::ranges::sort(periods, {}, &Period::from);
    std::vector<Period> apart;
    for (const Period& period : periods) {
        if (!apart.empty() && period.from <= apart.back().to)
            apart.back().to = std::max(apart.back().to, period.to);
        else
            apart.push_back(period);
    }
    return apart;
}

std::string Timeline::contradict(const Image& image, const Bounds& bounds) const {
    std::vector<Period> left{{0, forever}};
    for (uint32_t member = 0; member < image.size(); ++member) {
        for (size_t sector = 0; sector < image[member].size(); ++sector) {
            const Entries& entries = sectors_[member][sector];
            std::vector<Period> both;
            for (const Period& own : periods_of(entries, image[member][sector], bounds))
                for (const Period& other : left)
                    if (own.from < other.to && other.from < own.to)
                        both.push_back({std::max(own.from, other.from), std::min(own.to, other.to)});
            if (both.empty())
                return fmt::format(
                    "sector {} of member {} has {:016x}; the instant must lie from {} to {} and, by the "
                    "sectors "
                    "before it, from {} to {}{}",
                    sector, member, image[member][sector], describe_time(bounds.earliest),
                    describe_time(bounds.latest), describe_time(left.front().from),
                    describe_time(left.back().to), describe(entries));
            left = std::move(both);
        }
    }
    return {};
}

std::string Timeline::describe(const Entries& entries) {
    std::string text;
    for (const Entry& entry : std::span(entries).last(std::min<size_t>(entries.size(), 12)))
        text += fmt::format("\n  {:016x} from {} to {}, acknowledged {}, stable {}", entry.word,
                            describe_time(entry.write->start), describe_time(entry.write->end),
                            describe_time(entry.write->acknowledged), describe_time(entry.write->stable));
    return text;
}

}  // namespace svc::sim
