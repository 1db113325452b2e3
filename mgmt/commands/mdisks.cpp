// The back end's disks and their paths.
#include "mgmt/commands/mdisks.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/events.h"
#include "mgmt/rescue/format.h"

namespace svc::mgmt {
namespace {

using backend::MdiskMode;
using backend::MdiskState;
using backend::Tuning;

std::string_view mode_text(MdiskMode mode) {
    if (mode == MdiskMode::unmanaged) return "unmanaged";
    return mode == MdiskMode::managed ? "managed" : "image";
}

std::string_view state_text(MdiskState state) {
    if (state == MdiskState::online) return "online";
    return state == MdiskState::degraded ? "degraded" : "offline";
}

std::string inject_text(int32_t inject) {
    if (inject == Tuning::inject_auto) return "auto";
    return inject == Tuning::inject_off ? "off" : std::to_string(inject);
}

void add_mdisk_details(Row& row, Job& job, const Mdisk& mdisk, const backend::MdiskStatus& status) {
    const Tuning& tuning = mdisk.disk.tuning;
    const uint64_t allocated = job.space().of(mdisk).used();
    row.add("offline_reason", status.reason)
        .add("active_path_count", status.active_paths)
        .add("block_size", status.block_bytes)
        .add_capacity("allocated_capacity", allocated)
        .add_capacity("effective_used_capacity", allocated)
        .add("drive_count", "")
        .add("raid_level", "")
        .add("balancer", tuning.balancer == backend::Balancer::dynamic ? "dynamic" : "round-robin")
        .add("merge", on_off(tuning.merge))
        .add("queue_depth", tuning.queue_depth)
        .add("actuators", status.actuators)
        .add("inject", inject_text(tuning.inject))
        .add("inject_threshold", status.inject_threshold)
        .add("requests", status.requests)
        .add("commands", status.commands)
        .add("injected", status.injected);
}

Reply lsmdisk(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const auto& [mdisk, status] : with_status(job, chosen(job.config.mdisks, arguments))) {
        const Pool* pool = job.config.pools.find(mdisk->pool);
        const bool follows_disk = mdisk->disk.mode == MdiskMode::unmanaged && status.sectors != 0;
        Row& row = rows.emplace_back();
        row.add("id", mdisk->id)
            .add("name", mdisk->name)
            .add("status", state_text(status.state))
            .add("mode", mode_text(mdisk->disk.mode))
            .add("mdisk_grp_id", id_text(pool))
            .add("mdisk_grp_name", name_text(pool))
            .add_capacity("capacity", (follows_disk ? status.sectors : mdisk->disk.sectors) * sector_bytes, 1)
            .add("ctrl_LUN_#", "")
            .add("controller_name", status.controller)
            .add("UID", mdisk->disk.identity)
            .add("tier", mdisk_tier)
            .add("encrypt", "no")
            .add("path_count", status.paths.size())
            .add("fencing", status.fencing);
        if (wants_details(arguments)) add_mdisk_details(row.add("path", status.name), job, *mdisk, status);
    }
    return listing(arguments, std::move(rows));
}

Reply lsmdiskpath(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const auto& [mdisk, status] : with_status(job, chosen(job.config.mdisks, arguments))) {
        uint64_t id = 0;
        for (const backend::PathStatus& path : status.paths)
            rows.emplace_back()
                .add("id", id++)
                .add("mdisk_id", mdisk->id)
                .add("mdisk_name", mdisk->name)
                .add("path", path.name)
                .add("state", path.state)
                .add("group", path.group)
                .add("link", path.link)
                .add("share", fmt::format("{:.0f}", 100 * path.share))
                .add("latency_us", static_cast<uint64_t>(path.latency / microsecond))
                .add("commands", path.commands)
                .add("bytes", path.bytes)
                .add("errors", path.errors)
                .add("last_error", path.last_error);
    }
    return Reply::list(std::move(rows));
}

void forget_absent_mdisks(Job& job) {
    Transaction transaction;
    const Pool none;  // What unmanaged mdisks are in.
    for (const auto& [mdisk, status] : with_status(job, job.config.mdisks_of(none)))
        if (status.state == MdiskState::offline && !job.is_claimed(*mdisk) && !mdisk->awaits_release())
            transaction.erase(*mdisk);
    if (!transaction.changes.empty()) job.commit(transaction);
}

Reply detectmdisk(Job& job, const Arguments& /*arguments*/) {
    detect_mdisks(job, true);
    return {};
}

void apply_tuning(Tuning& tuning, const Arguments& arguments) {
    const auto number = [&arguments](std::string_view option, uint32_t most) {
        return static_cast<uint32_t>(arguments.number(option, 1, most));
    };
    const auto is = [&arguments](std::string_view option, std::string_view word) {
        return lower_case(arguments.text(option)) == word;
    };
    if (arguments.has("balancer"))
        tuning.balancer =
            is("balancer", "dynamic") ? backend::Balancer::dynamic : backend::Balancer::round_robin;
    if (arguments.has("merge")) tuning.merge = is("merge", "on");
    if (arguments.has("queuedepth")) tuning.queue_depth = number("queuedepth", backend::max_queue_depth);
    if (arguments.has("actuators"))
        tuning.actuators = is("actuators", "auto") ? 0 : number("actuators", backend::max_actuators);
    if (!arguments.has("inject")) return;
    if (is("inject", "auto"))
        tuning.inject = Tuning::inject_auto;
    else
        tuning.inject = is("inject", "off")
                            ? Tuning::inject_off
                            : static_cast<int32_t>(number("inject", backend::max_queue_depth));
}

// The copy takes writes before its acceptance can be stored. So that a crash in between cannot bring the
// original back, stale, the store first disowns both.
backend::MdiskRecord accept_copy(Job& job, const Mdisk& before) {
    if (before.disk.mode != MdiskMode::managed ||
        with_status(job, {&before}).front().status.state != MdiskState::offline)
        throw Refusal(Code::unsuitable_object, "The mdisk {} is not both managed and offline", before.name);
    for (const cluster::NodeInfo& node : job.nodes()) {
        if (!node.present && node.standing == "offline") continue;
        if (job.ask(node.id, {Question::Topic::mdisk, before.serial}, std::chrono::seconds(5)).online)
            throw Refusal(Code::unsuitable_object, "The node {} still has the original of the mdisk {}",
                          node.name, before.name);
    }
    Mdisk undecided = before;
    undecided.disk.fingerprint = "undecided";
    job.commit(Transaction().put(undecided));
    job.confirm();
    check_lock(job);
    backend::MdiskRecord record;
    try {
        job.with_back_end([&](backend::Backend& back_end) { record = back_end.accept_copy(before.serial); });
    } catch (const Error&) {
        job.commit(Transaction().put(before));
        throw;
    }
    return record;
}

Reply chmdisk(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Mdisk mdisk = job.take(job.config.mdisks.named(arguments.object()));
    arguments.refuse_together("acceptcopy", "name");  // Another mdisk could take the name during the wait.
    apply_name(mdisk, job.config.mdisks, arguments);
    Tuning tuning = mdisk.disk.tuning;
    apply_tuning(tuning, arguments);
    if (arguments.has("acceptcopy")) mdisk.disk = accept_copy(job, mdisk);
    mdisk.disk.tuning = tuning;
    job.commit(Transaction().put(mdisk));
    return {};
}

}  // namespace

void detect_mdisks(Job& job, bool forget_absent) {
    job.take(Object{.name = "the back end"});  // Two scans at once would each report the same new disks.
    std::vector<backend::MdiskRecord> found;
    job.with_back_end([&](backend::Backend& back_end) { found = back_end.rescan(); });
    if (forget_absent) forget_absent_mdisks(job);
    if (const size_t room = job.config.mdisks.room(); found.size() > room) {
        job.events.raise(
            too_many_mdisks, {},
            fmt::format("a system may have at most {} mdisks, and {} more were found; narrow backend.paths",
                        backend::max_mdisks, found.size() - room));
        found.resize(room);
    } else {
        job.events.clear(too_many_mdisks, {});
    }
    if (found.empty()) return;
    Transaction transaction;
    std::vector<Object> objects = job.config.mdisks.unused(found.size());
    for (size_t i = 0; i < found.size(); ++i) {
        objects[i].serial = found[i].serial = job.new_serial();
        transaction.put(Mdisk{objects[i], found[i]});
    }
    job.commit(transaction);
    const std::ptrdiff_t late = job.on_shard([&] {
        return std::ranges::count_if(found, [&](const auto& record) {
            return !job.storage().backend().device(record.serial).online();
        });
    });
    // A path that was being checked just then joins its mdisk afterwards, and a scan waits for that.
    if (late > 0) job.with_back_end([](backend::Backend& back_end) { back_end.rescan(); });
}

std::vector<MdiskView> with_status(Job& job, const std::vector<const Mdisk*>& mdisks) {
    return job.on_shard_each(mdisks, [&](const Mdisk& mdisk) {
        return MdiskView{&mdisk, job.storage().backend().status(mdisk.serial)};
    });
}

MdiskView take_unmanaged(Job& job, const std::string& name) {
    const Mdisk& mdisk = job.take(job.config.mdisks.named(name));
    if (mdisk.disk.mode != MdiskMode::unmanaged)
        throw Refusal(Code::unsuitable_object, "The mdisk {} is in the pool {} already", mdisk.name,
                      job.config.pools.at(mdisk.pool).name);
    if (job.config.has_retiree_on(mdisk.serial))
        throw Refusal(
            Code::unsuitable_object,
            "The mdisk {} is not free until the I/O group of a removed vdisk has let go of it; see lsnode",
            mdisk.name);
    if (job.cluster() != nullptr && mdisk.awaits_release())
        throw Refusal(Code::unsuitable_object, "The mdisk {} is still being handed back; try again",
                      mdisk.name);
    MdiskView view = with_status(job, {&mdisk}).front();
    if (view.status.state == MdiskState::offline)
        throw Refusal(Code::unsuitable_object, "The mdisk {} is offline ({})", mdisk.name,
                      view.status.reason);
    return view;
}

void check_lock(Job& job) {
    if (job.cluster() != nullptr) job.commit({});
}

Mdisk as_unmanaged(Mdisk mdisk) {
    mdisk.emptying = false;
    mdisk.held_in = std::exchange(mdisk.pool, 0);
    mdisk.held_as = std::exchange(mdisk.disk.mode, MdiskMode::unmanaged);
    return mdisk;
}

void release_idle_mdisks(Job& job) {
    const auto idle_ones = [&job] {
        std::vector<Mdisk> mdisks;
        for (const uint64_t serial : job.config.unreleased_mdisks)
            if (const Mdisk& mdisk = job.config.mdisks.at(serial);
                !job.config.has_retiree_on(serial) && (job.has_claimed(mdisk) || !job.is_claimed(mdisk)))
                mdisks.push_back(mdisk);
        return mdisks;
    };
    if (idle_ones().empty()) return;
    job.lock_cluster();
    const std::vector<Mdisk> mdisks = idle_ones();
    for (const Mdisk& mdisk : mdisks) job.take(mdisk);
    if (job.cluster() != nullptr) job.confirm();  // The other nodes have dropped their keys.
    release(job, mdisks);
}

void release(Job& job, const std::vector<Mdisk>& mdisks) {
    const auto tell_back_end = [&job](const backend::MdiskRecord& record) {
        if (job.cluster() != nullptr) job.on_shard([&] { job.storage().backend().update(record); });
    };
    for (const Mdisk& mdisk : mdisks) {
        const auto restore = [&] {
            if (const Mdisk* stored = job.config.mdisks.find(mdisk.serial)) tell_back_end(stored->disk);
        };
        // The disk may be in a pool after all, so its label stays, which does no harm otherwise.
        if (job.in_doubt()) {
            restore();
            continue;
        }
        try {
            check_lock(job);
            backend::MdiskRecord record = mdisk.disk;
            record.mode = mdisk.held_as;
            tell_back_end(record);
            // A copy of the configuration has secrets.
            const uint64_t copy_bytes =
                record.mode == MdiskMode::managed ? rescue::area_bytes(layout_of(record)) : 0;
            job.with_back_end(
                [&](backend::Backend& back_end) { record = back_end.release(mdisk.serial, copy_bytes); });
            job.commit(Transaction().put(Mdisk{mdisk, record}));
        } catch (const Error& error) {
            log::warning("{} may still have our label or reservation: {}", mdisk.name, error.what());
            restore();
        }
    }
}

Subject mdisk_commands() {
    return {
        "Mdisks",
        {
            {"lsmdisk",
             "List the back end's disks as this node sees them, or show one with its tuning and counters.",
             Role::monitor,
             {},
             {"MDISK", Need::optional},
             lsmdisk},
            {"lsmdiskpath",
             "List this node's paths to an mdisk. `share` is a path's percentage of its mdisk's recent "
             "bytes.",
             Role::monitor,
             {},
             {"MDISK", Need::optional},
             lsmdiskpath},
            {"detectmdisk",
             "Look for new disks and paths. Unmanaged mdisks that are gone are forgotten.",
             Role::service,
             {},
             {},
             detectmdisk},
            {"chmdisk",
             "Rename or tune an mdisk.",
             Role::administrator,
             {{"name", "NAME", "The new name."},
              {"balancer", "dynamic|round-robin", "How a path is chosen; by default `dynamic`."},
              {"merge", "on|off", "Whether adjacent requests are merged; by default `on`."},
              {"queuedepth", "N", "Commands in flight on all its paths together, up to 256; by default 32."},
              {"actuators", "N|auto",
               "Equal ranges with a queue each, up to 16; by default as the disk reports."},
              {"inject", "N|auto|off",
               "An actuator with fewer than N commands is served out of turn; by default `auto`."},
              {"acceptcopy", "",
               "Let an offline mdisk take the copy of its disk that has appeared, as after a move."}},
             {"MDISK"},
             chmdisk},
        }};
}

}  // namespace svc::mgmt
