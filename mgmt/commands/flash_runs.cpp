// Preparing, starting and stopping FlashCopy mappings, alone or in their groups.
#include "mgmt/commands/flashcopy.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;
using vdisk::Draft;
using vdisk::FlashPlan;
using Phase = FlashPlan::Phase;

// Long enough for a failover, and for a back end to give up on its paths.
constexpr std::chrono::seconds owner_patience{60};

FlashRun take_mapping(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.flash_maps.named(arguments.object()).serial);
    const FlashMap& map = job.take(job.config.flash_maps.named(arguments.object()));
    if (const FlashGroup* group = job.config.flash_groups.find(map.plan.group)) {
        const std::string_view command = arguments.command().name;
        throw Refusal(Code::wrong_state,
                      "The mapping {0} goes with its consistency group; use {1}consistgrp {2}", map.name,
                      command.substr(0, command.rfind("map")), shell_quoted(group->name));
    }
    return {map.name, {map.serial}};
}

FlashRun take_group(Job& job, const Arguments& arguments) {
    await_starts(job, job.config.flash_groups.named(arguments.object()).serial);
    const FlashGroup& group = job.take(job.config.flash_groups.named(arguments.object()));
    FlashRun run{group.name, vdisk::serials_of(job.catalog().flashes_in(group.serial))};
    if (run.maps.empty())
        throw Refusal(Code::wrong_state,
                      "The consistency group {} has no mapping; add some with chfcmap -consistgrp",
                      group.name);
    for (const uint64_t map : run.maps) job.take(job.config.flash_maps.at(map));
    return run;
}

// Other nodes' commands are not kept out by this one's claims.
const FlashPlan& still_prepared(const Job& job, const FlashRun& run, uint64_t map) {
    const FlashMap* now = job.config.flash_maps.find(map);
    if (now == nullptr || !now->plan.prepared || now->plan.is_link())
        throw Refusal(Code::wrong_state, "Another command changed {} meanwhile, so this one did not start it",
                      run.name);
    return now->plan;
}

// Hosts are held while a start drains the cache, so it is left with as little to drain as can be.
void await_ready(Job& job, const FlashRun& run) {
    job.conclude();
    uint64_t fewest_dirty_pages = UINT64_MAX;
    auto deadline = std::chrono::steady_clock::now() + owner_patience;
    for (auto pause = 1ms;; pause = std::min(2 * pause, 200ms)) {
        std::set<uint64_t> vdisks;
        for (const uint64_t map : run.maps) {
            const FlashPlan& flash = still_prepared(job, run, map);
            vdisks.insert({flash.source, flash.target});
        }
        auto facts = facts_of(job, vdisks);
        const auto is_ready = [&](uint64_t map) {
            const FlashPlan& flash = still_prepared(job, run, map);
            return flash_facts(facts[flash.target], flash).ready;
        };
        if (std::ranges::all_of(run.maps, is_ready)) return;

        uint64_t dirty_pages = 0;
        for (const uint64_t serial : vdisks) dirty_pages += facts[serial].dirty_pages;
        const auto now = std::chrono::steady_clock::now();
        if (dirty_pages < fewest_dirty_pages) {
            fewest_dirty_pages = dirty_pages;
            deadline = now + owner_patience;
        }
        if (now > deadline)
            throw Error("The vdisks of {} cannot be drained, so it has not started; see lsvdisk and lsmdisk",
                        run.name);
        job.unlocked([pause] { std::this_thread::sleep_for(pause); });
    }
}

void prepare_run(Job& job, const FlashRun& run, bool restore) {
    Drafting(job).rehearse([&](Draft& draft) { draft.start(run.maps, restore, 0); });
    Drafting(job).commit([&](Draft& draft) {
        for (const uint64_t map : run.maps) draft.prepare(map, restore);
    });
}

// So that a start that fails does not leave its vdisks writing through.
void end_preparation(Job& job, const FlashRun& run) {
    if (job.in_doubt()) return;
    job.lock_cluster();
    Drafting(job).commit([&](Draft& draft) {
        for (const uint64_t map : run.maps)
            if (job.config.flash_maps.contains(map) && !draft.catalog().flash(map).is_link()) draft.stop(map);
    });
}

Reply following(const FlashRun& run, std::string_view type) {
    Reply reply;
    for (const uint64_t map : run.maps) reply.following(type, map);
    return reply;
}

using TakeRun = FlashRun (*)(Job&, const Arguments&);

template <TakeRun take>
Reply prestart(Job& job, const Arguments& arguments) {
    const FlashRun run = take(job, arguments);
    prepare_run(job, run, arguments.has("restore"));
    return following(run, "preparation");
}

template <TakeRun take>
Reply start_run(Job& job, const Arguments& arguments) {
    FlashRun run = take(job, arguments);
    const bool restore = arguments.has("restore");
    const bool prepares = arguments.has("prep");
    if (prepares) {
        prepare_run(job, run, restore);
    } else {
        Drafting(job).rehearse([&](Draft& draft) { draft.start(run.maps, restore, 0); });
        if (!std::ranges::all_of(run.maps, [&](uint64_t map) { return job.catalog().flash(map).prepared; }))
            throw Refusal(Code::wrong_state, "{} is not prepared; give -prep", run.name);
    }
    try {
        start_when_ready(job, run, restore);
    } catch (const Error&) {
        if (prepares) end_preparation(job, run);
        throw;
    }
    // A snapshot has no end to wait for.
    std::erase_if(run.maps, [&](uint64_t map) {
        return !job.config.flash_maps.contains(map) || job.catalog().flash(map).rate == 0;
    });
    return following(run, "flashcopy");
}

template <TakeRun take>
Reply stop_run(Job& job, const Arguments& arguments) {
    const FlashRun run = take(job, arguments);
    stop_run(job, run, arguments.has("force"));
    return following(run, "cleaning");
}

// Clones that have finished and gone leave nothing to stop.
Reply stopfcconsistgrp(Job& job, const Arguments& arguments) {
    const FlashGroup& group = job.config.flash_groups.named(arguments.object());
    if (group.start_time != 0 && job.catalog().flashes_in(group.serial).empty()) return {};
    return stop_run<take_group>(job, arguments);
}

}  // namespace

bool is_starting_near(const vdisk::Catalog& catalog, uint64_t serial) {
    std::vector<const FlashPlan*> named = catalog.flashes_at(serial);
    if (catalog.flashes().contains(serial)) named = {&catalog.flash(serial)};
    if (named.empty()) return false;
    return std::ranges::any_of(catalog.family_of(named.front()->source), [&](uint64_t member) {
        return std::ranges::count(catalog.flashes_onto(member), Phase::starting, &FlashPlan::phase) > 0;
    });
}

void await_starts(Job& job, uint64_t serial) {
    const auto is_calm = [&] { return !is_starting_near(job.catalog(), serial); };
    while (!is_calm()) {
        if (!job.await(is_calm, owner_patience))
            throw Refusal(
                Code::wrong_state,
                "A related FlashCopy is starting, and its node has not said how that went; see lsnode");
        job.lock_cluster();
    }
}

void start_when_ready(Job& job, const FlashRun& run, bool restore) {
    await_ready(job, run);
    job.lock_cluster();
    await_starts(job, run.maps.front());
    for (const uint64_t map : run.maps) still_prepared(job, run, map);
    const uint64_t first = run.maps.front();
    const bool deletes_itself = job.catalog().flash(first).autodelete;
    const int64_t start_time = std::time(nullptr);
    Drafting drafting(job);
    if (const FlashGroup* group = job.config.flash_groups.find(job.catalog().flash(first).group)) {
        FlashGroup noted = *group;
        noted.start_time = start_time;
        drafting.transaction.put(noted);
    }
    const Draft::Outcome outcome =
        drafting.commit([&](Draft& draft) { draft.start(run.maps, restore, start_time); });

    // All the mappings leave `starting` in one change, so the first speaks for all.
    const uint64_t number = outcome.update.flashes.at(first)->run;
    bool started = false;
    const auto is_decided = [&] {
        const FlashMap* now = job.config.flash_maps.find(first);
        started = now == nullptr ? deletes_itself : now->plan.run == number;
        return now == nullptr || !started || now->plan.phase != Phase::starting;
    };
    if (!job.await(is_decided, owner_patience))
        throw Error(
            "{} is to start as soon as its node can, at an instant that may be yet to come; see lsnode and "
            "lsfcmap",
            run.name);
    if (!started)
        throw Error(
            "{} did not start, as a vdisk could not be drained or is offline, and no target has changed; see "
            "lsvdisk and lseventlog",
            run.name);
}

void stop_run(Job& job, const FlashRun& run, bool force) {
    for (const uint64_t map : run.maps)
        if (const FlashPlan& flash = job.catalog().flash(map);
            flash.restoring && flash.phase == Phase::copying && !force)
            throw Refusal(Code::vdisk_in_use,
                          "{} is restoring the vdisk {}, which would be left incomplete and offline; wait, "
                          "or give -force",
                          run.name, job.config.vdisks.at(flash.target).name);
    Drafting(job).commit([&](Draft& draft) {
        for (const uint64_t map : run.maps) draft.stop(map);
    });
}

std::vector<Command> flash_run_commands() {
    const Option restore{"restore", "", "Even if the target is the source of a running mapping."};
    const std::vector<Option> prestart_options{restore, wait_option};
    const std::vector<Option> start_options{
        {"prep", "", "Prepare first."}, restore, {"force", "", "Accepted for SVC's clients."}, wait_option};
    const std::vector<Option> stop_options{
        {"force", "", "Even a restore."}, {"split", "", "Accepted for SVC's clients."}, wait_option};
    return {
        {"prestartfcmap",
         "Prepare a mapping, so that its start is quick. Its vdisks are drained, and write through until it "
         "starts or is stopped.",
         Role::copy_operator,
         prestart_options,
         {"MAPPING"},
         prestart<take_mapping>},
        {"startfcmap",
         "Make the target a copy of the source. It has every write that was acknowledged before the command, "
         "and none that is sent after it returns. With -wait, the command lasts until the background copy "
         "ends.",
         Role::copy_operator,
         start_options,
         {"MAPPING"},
         start_run<take_mapping>},
        {"stopfcmap",
         "Stop a mapping, or end its preparation. A target that is not a whole copy goes offline; mappings "
         "that "
         "depend on it are given what they need first.",
         Role::copy_operator,
         stop_options,
         {"MAPPING"},
         stop_run<take_mapping>},
        {"prestartfcconsistgrp",
         "Prepare all the mappings of a group.",
         Role::copy_operator,
         prestart_options,
         {"GROUP"},
         prestart<take_group>},
        {"startfcconsistgrp",
         "Start all the mappings of a group at one instant, or none.",
         Role::copy_operator,
         start_options,
         {"GROUP"},
         start_run<take_group>},
        {"stopfcconsistgrp",
         "Stop all the mappings of a group.",
         Role::copy_operator,
         stop_options,
         {"GROUP"},
         stopfcconsistgrp},
    };
}

}  // namespace svc::mgmt
