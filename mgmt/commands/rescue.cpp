// Backups of the configuration, its copies on the mdisks, and rebuilding a system from them.
#include <filesystem>
#include <thread>

#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/rescue/copy_keeper.h"
#include "mgmt/rescue/rebirth.h"
#include "mgmt/rescue/rebuilding.h"

namespace svc::mgmt {
namespace {

// Two beats, and time for a slow array.
constexpr std::chrono::nanoseconds vigil{2 * rescue::beat_interval + 2 * second};

std::string backup_path(const Job& job, const Arguments& arguments) {
    return std::filesystem::path(job.settings.state_dir) / arguments.text_or("file", "config.backup");
}

// Empty if there is none. One that has been put into state_dir must not be passed over in silence.
std::string dump_to_take_up(const Job& job, const Arguments& arguments) {
    const std::string path =
        std::filesystem::path(job.settings.state_dir) / arguments.text_or("dump", "cache.dump");
    std::error_code unseen;
    return arguments.has("dump") || std::filesystem::exists(path, unseen) ? path : "";
}

Reply backupconfig(Job& job, const Arguments& arguments) {
    const std::string path = backup_path(job, arguments);
    job.unlocked([&] { rescue::write_backup(path, job.storage().copy_keeper().backup()); });
    return Reply::message(fmt::format("The configuration is saved in {}", path));
}

Reply lsconfigcopy(Job& job, const Arguments& /*arguments*/) {
    std::vector<Row> rows;
    for (const rescue::CopyStatus& copy :
         job.on_shard([&] { return job.storage().copy_keeper().status(); })) {
        const Mdisk* mdisk = job.config.mdisks.find(copy.mdisk);
        rows.emplace_back()
            .add("mdisk_id", id_text(mdisk))
            .add("mdisk_name", name_text(mdisk))
            .add("status", copy.state)
            .add_capacity("used_capacity", copy.used_bytes)
            .add_capacity("capacity", copy.room_bytes);
    }
    return Reply::list(std::move(rows));
}

void check_blank(const Job& job) {
    if (!rescue::is_blank(job.config))
        throw Refusal(
            Code::wrong_state,
            "This node has pools, hosts or partnerships; run recoversystem on one with an empty state_dir");
    if (job.cluster() == nullptr) return;
    if (job.nodes().size() > 1 || job.node_id() != 1)
        throw Refusal(Code::wrong_state,
                      "A recovery needs a cluster of one node, in I/O group 0; stop all nodes, empty their "
                      "state_dirs and etcd, and start only that one");
}

std::vector<rescue::Disk> read_all_labels(Job& job) {
    detect_mdisks(job, false);
    std::vector<uint64_t> serials;
    for (const auto& [id, mdisk] : job.config.mdisks.by_id()) serials.push_back(job.take(mdisk).serial);
    job.conclude();
    std::vector<rescue::Disk> disks;
    job.unlocked(
        [&] { disks = rescue::read_labels(job.shards().reactor(), job.storage().backend(), serials); });
    return disks;
}

uint64_t system_to_recover(const Arguments& arguments, const std::vector<rescue::Disk>& disks,
                           const std::optional<rescue::Backup>& backup) {
    const std::map<uint64_t, size_t> systems = rescue::systems_on(disks);
    if (systems.empty()) {
        for (const rescue::Disk& disk : disks)
            if (disk.label.state == backend::Label::State::newer)
                throw Refusal(Code::unsuitable_object, "{} has the label of a newer svcnode; run that one",
                              disk.name);
        throw Refusal(Code::object_missing,
                      "None of the {} disk(s) found has a system's label; see backend.paths and lsmdisk",
                      disks.size());
    }
    std::vector<std::string> found;
    for (const auto& [system, count] : systems) {
        const std::string id = fmt::format("{:016X}", system);
        const bool is_named = arguments.has("system") ? lower_case(arguments.text("system")) == lower_case(id)
                                                      : backup || systems.size() == 1;
        if (is_named && (!backup || backup->tag.system == system)) return system;
        found.push_back(fmt::format("{} on {} disk(s)", id, count));
    }
    if (backup)
        throw Refusal(Code::unsuitable_object,
                      "The backup is of the system {:016X}, and the disks belong to {}", backup->tag.system,
                      joined(found, " and "));
    throw Refusal(Code::option_missing, "The disks belong to the systems {}; give one of those with -system",
                  joined(found, " and "));
}

Row findings_row(const rescue::Survey& survey, const rescue::Rebuilding& rebuilding,
                 const std::string& backup_use) {
    const Configuration& config = rebuilding.config;
    Row row;
    row.add("system_id", fmt::format("{:016X}", config.system.id))
        .add("clustered", yes_no(survey.tag().clustered))
        .add("source", survey.source())
        .add("saved_time", timestamp_text(survey.tag().time))
        .add("backup", backup_use)
        .add("mdisks_found", survey.members().size())
        .add("mdisk_grp_count", config.pools.size())
        .add("vdisk_count", config.vdisks.size())
        .add("host_count", config.hosts.size())
        .add("cache", rebuilding.cache)
        .add("offline_vdisk_count", rebuilding.offline.size());
    row.group_name = "findings";
    for (const std::string& doubt : rebuilding.doubts) row.group.emplace_back().add("doubt", doubt);
    for (const rescue::Copy& copy : survey.copies())
        if (!copy.damage.empty() && !survey.hides_news(copy))
            row.group.emplace_back().add("passed_over", fmt::format("{}: {}", copy.name(), copy.damage));
    for (const auto& [serial, reason] : rebuilding.offline)
        if (const Vdisk* vdisk = config.vdisks.find(serial))
            row.group.emplace_back().add("offline_vdisk", fmt::format("{}: {}", vdisk->name, reason));
    return row;
}

void check_dead(const rescue::Survey& survey) {
    const auto end = std::chrono::steady_clock::now() + vigil;
    do {
        std::this_thread::sleep_for(std::chrono::milliseconds(250));
        if (const uint32_t node = survey.find_running_node(); node != 0)
            throw Refusal(
                Code::wrong_state,
                "The system is alive: its node {} is writing to the mdisks; switch all its nodes off first",
                node);
    } while (!survey.has_stopped_cleanly() && std::chrono::steady_clock::now() < end);
}

void begin_recovery(Job& job, const Arguments& arguments, const rescue::Survey& survey,
                    const rescue::Rebuilding& rebuilding) {
    if (survey.tag().clustered && job.cluster() == nullptr)
        throw Refusal(Code::wrong_state,
                      "The system was a cluster; give this node [fabric] and [cluster], with an empty etcd");
    if (!rebuilding.doubts.empty() && !arguments.has("force"))
        throw Refusal(
            Code::wrong_state,
            "The configuration that was found may be outdated: {}. Mend that, or give -force, which "
            "keeps every vdisk offline until recovervdisk",
            rebuilding.doubts.front());
    job.unlocked([&] { check_dead(survey); });
    check_blank(job);
    if (const std::string& path = rebuilding.unused_cache_path;
        !path.empty() && ::rename(path.c_str(), (path + ".aside-recovery").c_str()) != 0)
        throw Error("cannot set the old cache {} aside: {}", path, errno_text(errno));
    rescue::stage_recovery(job.settings, rebuilding.records, rebuilding.dump_path);
    job.ask(job.node_id(), {Question::Topic::stop}, {});
}

Reply recoversystem(Job& job, const Arguments& arguments) {
    check_blank(job);
    std::optional<rescue::Backup> backup;
    const std::string path = backup_path(job, arguments);
    if (arguments.has("file")) backup = rescue::read_backup(path);
    const std::vector<rescue::Disk> disks = read_all_labels(job);
    const uint64_t system = system_to_recover(arguments, disks, backup);

    std::optional<rescue::Survey> survey;
    job.unlocked([&] { survey.emplace(disks, system); });
    std::string backup_use;
    if (backup) {
        const bool is_older = backup->tag.position.changes < survey->tag().position.changes;
        survey->consider(std::move(*backup), path);
        backup_use = survey->source() == path ? "used" : is_older ? "outdated, and not used" : "not needed";
    }
    const rescue::Rebuilding rebuilding(*survey, dump_to_take_up(job, arguments));
    Row row = findings_row(*survey, rebuilding, backup_use);
    if (arguments.has("execute")) begin_recovery(job, arguments, *survey, rebuilding);
    row.add("status", arguments.has("execute") ? "the node is restarting as this system"
                      : rebuilding.doubts.empty()
                          ? "nothing is changed yet; give -execute"
                          : "nothing is changed yet; mend the doubts, or give -execute -force");
    return Reply::details({row});
}

}  // namespace

Subject rescue_commands() {
    return {
        "Rescue",
        {
            {"backupconfig",
             "Save the configuration to a file on this node. It holds secrets, and only the node's user can "
             "read "
             "it.",
             Role::administrator,
             {{"file", "FILE", "By default `config.backup` in `state_dir`."}},
             {},
             backupconfig,
             Effect::running_nodes},
            {"lsconfigcopy",
             "List the mdisks on which this node keeps a copy of the configuration. `status` is `current`, "
             "`writing`, `failed` or `too_small`.",
             Role::monitor,
             {},
             {},
             lsconfigcopy},
            {"recoversystem",
             "Show what the mdisks hold of a system whose nodes are all lost, or rebuild it on this blank "
             "node.",
             Role::security_admin,
             {{"execute", "", "Rebuild it. The node restarts as that system."},
              {"file", "FILE", "A backup, which is used if no copy on the mdisks is as new."},
              {"dump", "FILE",
               "The `cache.dump` of a single node's old `state_dir`, whose writes are taken up."},
              {"system", "ID", "Which one, if the disks belong to several."},
              {"force", "",
               "Even if a newer copy may be missing. Every vdisk is then offline until recovervdisk."}},
             {},
             recoversystem},
        }};
}

}  // namespace svc::mgmt
