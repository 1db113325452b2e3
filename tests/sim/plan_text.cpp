#include "tests/sim/plan_text.h"

#include <fmt/core.h>

#include <array>

namespace svc::sim {
namespace {

std::string flag(bool set, const char* name) { return set ? fmt::format(", {}", name) : ""; }
std::string field(const char* name, uint64_t value) {
    return value == 0 ? "" : fmt::format(", {} {}", name, value);
}

std::string describe(const vdisk::StripedRuns& runs) {
    std::string text;
    for (const vdisk::StripedRun& run : runs) {
        for (const vdisk::StripedRun::Member& member : run.members)
            text += fmt::format(" {}:{}", member.mdisk, member.first);
        text += fmt::format("*{}", run.rows);
    }
    return text;
}

std::string describe(const vdisk::CopyPlan& copy) {
    const vdisk::Thin& thin = copy.placement.thin;
    return fmt::format("copy {} [extents{}; maps{}; log{}]", copy.id, describe(copy.placement.extents),
                       describe(copy.placement.map_chunks), describe(copy.log.map_chunks)) +
           field("image", copy.image_mdisk) + field("thin", thin.grain_sectors) +
           flag(thin.autoexpand, "autoexpand") + field("ceiling id", thin.ceiling_id) +
           flag(!copy.in_sync, "stale") + flag(copy.migrant, "migrant") + field("successor", copy.successor) +
           field("heir", copy.heir);
}

}  // namespace

std::string describe(const vdisk::Plan& plan) {
    std::string text =
        fmt::format("vdisk {}, revision {}, {} sectors", plan.serial, plan.revision, plan.sectors) +
        flag(plan.is_trimming(), "trimming") + flag(plan.incomplete, "incomplete") +
        flag(plan.retired, "retired") + flag(plan.migration_paused, "paused") +
        field("evacuations", plan.evacuations.size());
    for (const vdisk::CopyPlan& copy : plan.copies) text += "; " + describe(copy);
    for (const vdisk::Shed& shed : plan.shed) text += "; shed " + describe(shed.what);
    if (const vdisk::Move& move = plan.move; move.id != 0)
        text += fmt::format("; move {} of {} {} from {}:{} to {}:{}{}", move.id, move.count,
                            move.chunks ? "chunks" : "extents", move.from.mdisk, move.from.first,
                            move.to.mdisk, move.to.first, flag(move.cancelled, "cancelled"));
    if (const vdisk::Replica& replica = plan.replica)
        text += fmt::format("; replica {}",
                            std::array{"idle", "primary", "secondary"}[static_cast<size_t>(replica.role)]) +
                flag(replica.running, "running") + flag(replica.yielding, "yielding") +
                flag(replica.consistent, "consistent") + flag(replica.frozen, "frozen") +
                flag(replica.removing, "removing") + field("cycle", replica.cycle_seconds) +
                field("freeze time", replica.freeze_time) + field("ticket", replica.ticket);
    return text;
}

std::string describe(const vdisk::FlashPlan& flash) {
    constexpr std::array phases{"idle", "starting", "copying", "stopping", "stopped"};
    return fmt::format("mapping {} from {} to {}, {}, grain {}, rate {}, bitmap{}", flash.serial,
                       flash.source, flash.target, phases[static_cast<size_t>(flash.phase)],
                       flash.grain_sectors, flash.rate, describe(flash.bitmap.map_chunks)) +
           field("group", flash.group) + field("run", flash.run) + field("previous run", flash.previous_run) +
           field("anchor", flash.anchor) + field("parent vdisk", flash.parent_vdisk) +
           field("parent map", flash.parent_map) + flag(flash.prepared, "prepared") +
           flag(flash.incremental, "incremental") + flag(flash.spoiled, "spoiled") +
           flag(flash.refused, "refused") + flag(flash.restoring, "restoring");
}

std::string describe(const vdisk::Marks& marks) {
    std::string text = "marks";
    for (const auto& [subject, value] : marks.values) text += fmt::format(" {}={}", subject, value);
    return text;
}

std::string describe(const vdisk::Findings& found) {
    std::string text = fmt::format("findings of vdisk {}, revision {}, {}", found.vdisk, found.revision,
                                   describe(found.marks)) +
                       flag(found.trimmed, "trimmed") + field("abandoned move", found.abandoned_move) +
                       field("cleaned mapping", found.cleaned) + field("unsettled", found.unsettled.size()) +
                       field("remote request", static_cast<uint64_t>(found.remote.kind));
    for (const vdisk::Wish& wish : found.wishes)
        text += fmt::format("; copy {} needs {} and wants {}{}", wish.copy, wish.needed, wish.wanted,
                            field("vacated", wish.vacated));
    return text;
}

}  // namespace svc::sim
