// Changing a vdisk's settings, which may need its cache drained, and accepting its lost writes.
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/nodes.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/throttles.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::minutes drain_patience{5};
constexpr std::chrono::seconds recovery_patience{30};

void apply_thin_options(vdisk::Plan& plan, const Vdisk& vdisk, const Arguments& arguments) {
    const bool sets_warning = arguments.has("warning");
    if (!sets_warning && !arguments.has("autoexpand")) {
        if (arguments.has("copy"))
            throw Refusal(Code::option_missing, "-copy goes with -warning or -autoexpand");
        return;
    }
    for (const uint64_t id : thin_copies(vdisk, arguments, sets_warning ? "warning" : "autoexpand")) {
        vdisk::Thin& thin = plan.find_copy(id)->placement.thin;
        if (sets_warning)
            thin.warning_sectors = divide_up(share_of(arguments, "warning", vdisk.bytes()), sector_bytes);
        if (arguments.has("autoexpand")) thin.autoexpand = arguments.text("autoexpand") == "on";
    }
}

void apply_primary(vdisk::Plan& plan, const Vdisk& vdisk, const Arguments& arguments) {
    if (!arguments.has("primary")) return;
    const uint64_t id = chosen_copies(vdisk, arguments, "primary").front()->id;
    const auto copy = std::ranges::find(plan.copies, id, &vdisk::CopyPlan::id);
    if (!copy->in_sync)
        throw Refusal(Code::wrong_state, "The copy {} of {} is not in sync yet; see lsvdisksyncprogress",
                      copy->number, vdisk.name);
    std::rotate(plan.copies.begin(), copy, copy + 1);
}

[[noreturn]] void refuse_to_uncache(const Vdisk& vdisk, const std::string& failure) {
    throw Error("The cache of {} cannot be drained ({}), so it stays on; mend the back end first", vdisk.name,
                failure);
}

// Its nodes were told by the commit, and answer a drain only once they have done as they were told.
void finish_uncaching(Job& job, const Vdisk& committed) {
    std::optional<std::string> failure = drain(job, committed);
    if (!failure)
        for (const Report& report :
             job.survey(job.nodes_in(committed.io_group()), {Question::Topic::vdisks, committed.serial}))
            if (std::ranges::any_of(report.vdisks, &VdiskFacts::has_write_cache))
                failure = "it failed at first";
    Vdisk vdisk = take_again(job, committed);
    if (!std::exchange(vdisk.draining, false)) return;
    vdisk.cached = failure.has_value();
    job.commit(Transaction().put(vdisk));
    if (!failure) return;
    job.conclude();
    refuse_to_uncache(vdisk, *failure);
}

}  // namespace

Reply chvdisk(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const auto apply_options = [&] {
        apply_name(vdisk, job.config.vdisks, arguments);
        apply_weight(vdisk, arguments);
        apply_allowed_partner(job, vdisk, arguments);
    };
    const auto edit_plan = [&](vdisk::Draft& draft) {
        draft.edit_plan(vdisk.serial, [&](vdisk::Plan& plan) {
            apply_sync_rate(plan, arguments);
            apply_thin_options(plan, vdisk, arguments);
            apply_primary(plan, vdisk, arguments);
        });
    };
    apply_options();
    const bool turns_off = vdisk.may_be_dirty() && arguments.text_or("cache", "") == "none";
    if (turns_off) {
        Drafting(job).rehearse(edit_plan);
        if (const auto failure = drain(job, job.config.vdisks.at(vdisk.serial)))
            refuse_to_uncache(vdisk, *failure);
        vdisk = take_again(job, vdisk);
        apply_options();
    }
    if (arguments.has("cache")) {
        vdisk.cached = arguments.text("cache") == "readwrite";
        vdisk.draining = turns_off;
    }
    Drafting drafting(job);
    apply_rate(job, vdisk, arguments, drafting.transaction);
    drafting.put(vdisk);
    drafting.commit(edit_plan);
    if (turns_off) finish_uncaching(job, vdisk);
    return {};
}

Reply recovervdisk(Job& job, const Arguments& arguments) {
    Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (abandon_absent_nodes(job, vdisk.io_group())) {
        // The group first records what that has cost, which may mark this vdisk too.
        const auto serves = [&] {
            return std::ranges::count(job.nodes_in(vdisk.io_group()), "online", &NodeInfo::standing) > 0;
        };
        if (!job.await(serves, recovery_patience))
            throw Error(
                "The missing cache was given up, but {} does not serve yet; see lsnode, and run this again",
                io_group_name(vdisk.io_group()));
        vdisk = take_again(job, vdisk);
    }
    if (std::exchange(vdisk.corrupt, false)) job.commit(Transaction().put(vdisk));
    return {};
}

std::optional<std::string> drain(Job& job, const Vdisk& vdisk) {
    const Question question{Question::Topic::drain, vdisk.serial};
    const uint32_t io_group = vdisk.io_group();
    job.conclude();
    std::set<uint32_t> drained;
    std::set<uint32_t> owners;  // During a handover, each node may name the other.
    for (const NodeInfo& node : job.nodes_in(io_group)) {
        if (node.standing == "offline") continue;
        Report report;
        try {
            report = job.ask(node.id, question, drain_patience);
        } catch (const Error&) {
            continue;  // That matters only if it is the owner.
        }
        if (!report.failure.empty()) return report.failure;
        drained.insert(node.id);
        for (const VdiskFacts& facts : report.vdisks)
            if (facts.owner != 0) owners.insert(facts.owner);
    }
    if (!owners.empty() && std::ranges::includes(drained, owners)) return std::nullopt;
    return fmt::format("no node of {} that serves it has answered", io_group_name(io_group));
}

Vdisk take_again(Job& job, const Vdisk& vdisk) {
    job.lock_cluster();
    if (const Vdisk* now = job.config.vdisks.find(vdisk.serial)) return *now;
    throw Refusal(Code::unsuitable_object, "The vdisk {} was removed meanwhile", vdisk.name);
}

}  // namespace svc::mgmt
