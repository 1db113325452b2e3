#include "vdisk/free_space.h"

#include <algorithm>

#include "core/assert.h"
#include "core/error.h"

namespace svc::vdisk {

void FreeSpace::add_mdisk(uint64_t mdisk, uint64_t units) {
    ASSERT(!mdisks_.contains(mdisk));
    Mdisk& added = mdisks_[mdisk];
    if (units > 0) added = {{{0, units}}, units};
}

std::vector<uint64_t> FreeSpace::mdisks() const {
    std::vector<uint64_t> serials;
    serials.reserve(mdisks_.size());
    for (const auto& entry : mdisks_) serials.push_back(entry.first);
    return serials;
}

uint64_t FreeSpace::free_units(const std::vector<uint64_t>& mdisks) const {
    uint64_t units = 0;
    for (const uint64_t mdisk : mdisks) units += free_units(mdisk);
    return units;
}

std::optional<StripedRuns> FreeSpace::plan(uint64_t units, std::vector<uint64_t> mdisks) const {
    std::sort(mdisks.begin(), mdisks.end(), [this](uint64_t left, uint64_t right) {
        return std::pair(free_units(right), left) < std::pair(free_units(left), right);
    });
    mdisks.erase(std::unique(mdisks.begin(), mdisks.end()), mdisks.end());
    if (free_units(mdisks) < units) return std::nullopt;

    struct Cursor {
        uint64_t mdisk;
        uint64_t left;
        std::map<uint64_t, uint64_t>::const_iterator gap;
        uint64_t next;
    };
    std::vector<Cursor> cursors;
    for (const uint64_t serial : mdisks)
        if (const Mdisk& mdisk = mdisks_.at(serial); mdisk.free > 0)
            cursors.push_back({serial, mdisk.free, mdisk.gaps.begin(), mdisk.gaps.begin()->first});

    StripedRuns runs;
    for (; units > 0; units -= runs.back().units()) {
        cursors.resize(std::min<uint64_t>(cursors.size(), units));
        StripedRun& run = runs.emplace_back(StripedRun{.rows = units / cursors.size()});
        for (const Cursor& cursor : cursors) run.rows = std::min(run.rows, cursor.gap->second - cursor.next);
        for (Cursor& cursor : cursors) {
            run.members.push_back({cursor.mdisk, cursor.next});
            cursor.next += run.rows;
            cursor.left -= run.rows;
            if (cursor.left > 0 && cursor.next == cursor.gap->second) cursor.next = (++cursor.gap)->first;
        }
        std::erase_if(cursors, [](const Cursor& cursor) { return cursor.left == 0; });
    }
    return runs;
}

void FreeSpace::claim(const StripedRuns& runs) {
    for (const StripedRun& run : runs) {
        for (const auto& [serial, first] : run.members) {
            Mdisk& mdisk = mdisks_.at(serial);
            const uint64_t end = first + run.rows;
            auto gap = mdisk.gaps.upper_bound(first);
            if (gap == mdisk.gaps.begin() || (--gap)->second < end)
                throw Error("the configuration is damaged, as it gives the same space to two vdisks");
            if (end < gap->second) mdisk.gaps[end] = gap->second;
            gap->second = first;
            if (gap->first == first) mdisk.gaps.erase(gap);
            mdisk.free -= run.rows;
        }
    }
}

void FreeSpace::release(const StripedRuns& runs) {
    for (const StripedRun& run : runs) {
        for (const auto& [serial, first] : run.members) {
            Mdisk& mdisk = mdisks_.at(serial);
            const auto [gap, added] = mdisk.gaps.emplace(first, first + run.rows);
            ASSERT(added);
            const auto join_next = [&mdisk](auto left) {
                const auto right = std::next(left);
                if (right == mdisk.gaps.end() || left->second < right->first) return;
                ASSERT(left->second == right->first);
                left->second = right->second;
                mdisk.gaps.erase(right);
            };
            join_next(gap);
            if (gap != mdisk.gaps.begin()) join_next(std::prev(gap));
            mdisk.free += run.rows;
        }
    }
}

}  // namespace svc::vdisk
