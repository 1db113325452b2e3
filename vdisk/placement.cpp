#include "vdisk/placement.h"

#include <algorithm>

namespace svc::vdisk {
namespace {

// Rows [begin, end) of members [first_member, end_member).
void add_part(StripedRuns& runs, const StripedRun& run, uint64_t begin, uint64_t end, size_t first_member,
              size_t end_member) {
    if (begin >= end || first_member >= end_member) return;
    StripedRun part{.rows = end - begin};
    for (size_t i = first_member; i < end_member; ++i)
        part.members.push_back({run.members[i].mdisk, run.members[i].first + begin});
    append_runs(runs, {part});
}

void add_rows(StripedRuns& runs, const StripedRun& run, uint64_t begin, uint64_t end) {
    add_part(runs, run, begin, end, 0, run.members.size());
}

}  // namespace

std::pair<StripedRuns, StripedRuns> cut_runs(const StripedRuns& runs, uint64_t units) {
    StripedRuns head;
    StripedRuns tail;
    for (const StripedRun& run : runs) {
        const uint64_t kept = std::min(units, run.units());
        const uint64_t rows = kept / run.members.size();
        const size_t odd = kept % run.members.size();
        units -= kept;
        add_rows(head, run, 0, rows);
        if (odd != 0) {
            add_part(head, run, rows, rows + 1, 0, odd);
            add_part(tail, run, rows, rows + 1, odd, run.members.size());
        }
        add_rows(tail, run, rows + (odd != 0 ? 1 : 0), run.rows);
    }
    return {head, tail};
}

void append_runs(StripedRuns& runs, const StripedRuns& more) {
    for (const StripedRun& run : more) {
        const auto follows = [&runs](const StripedRun::Member& last, const StripedRun::Member& next) {
            return next.mdisk == last.mdisk && next.first == last.first + runs.back().rows;
        };
        if (!runs.empty() && std::ranges::equal(runs.back().members, run.members, follows))
            runs.back().rows += run.rows;
        else
            runs.push_back(run);
    }
}

void replace_units(StripedRuns& runs, StripedRun::Member from, StripedRun::Member to, uint64_t count) {
    StripedRuns result;
    StripedRuns pending(runs.rbegin(), runs.rend());
    while (!pending.empty()) {
        const StripedRun run = std::move(pending.back());
        pending.pop_back();
        const auto member = std::ranges::find_if(run.members, [&](const StripedRun::Member& each) {
            return each.mdisk == from.mdisk && each.first < from.first + count &&
                   from.first < each.first + run.rows;
        });
        if (member == run.members.end()) {
            append_runs(result, {run});
            continue;
        }
        const uint64_t begin = std::max(from.first, member->first) - member->first;
        const uint64_t end = std::min(from.first + count, member->first + run.rows) - member->first;
        StripedRun moved{run.members, end - begin};
        for (StripedRun::Member& each : moved.members) each.first += begin;
        StripedRun::Member& changed = moved.members[member - run.members.begin()];
        changed = {to.mdisk, to.first + (changed.first - from.first)};

        // After earlier moves, a run may have another member on the same mdisk.
        StripedRuns parts;
        add_rows(parts, run, 0, begin);
        parts.push_back(moved);
        add_rows(parts, run, end, run.rows);
        pending.insert(pending.end(), parts.rbegin(), parts.rend());
    }
    runs = std::move(result);
}

void add_mdisks(std::set<uint64_t>& serials, const Placement& placement) {
    for (const StripedRuns* runs : {&placement.extents, &placement.map_chunks})
        for (const StripedRun& run : *runs)
            for (const StripedRun::Member& member : run.members) serials.insert(member.mdisk);
}

}  // namespace svc::vdisk
