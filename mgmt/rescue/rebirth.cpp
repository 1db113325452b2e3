#include "mgmt/rescue/rebirth.h"

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>

#include "core/file_descriptor.h"
#include "core/log.h"
#include "mgmt/cluster/layout.h"
#include "mgmt/files.h"
#include "mgmt/rescue/backup_file.h"
#include "mgmt/rescue/scribe.h"
#include "mgmt/text.h"

namespace svc::mgmt::rescue {
namespace {

std::string staged_path(const Settings& settings) { return settings.state_dir + "/recovery"; }

// Not yet under a dump's name, where the blank node would refuse it, or write its own.
std::string staged_dump_path(const Settings& settings) { return staged_path(settings) + ".dump"; }

void stage_dump(const Settings& settings, const std::string& source) {
    const std::string copy = staged_dump_path(settings);
    std::error_code failure;
    if (!std::filesystem::equivalent(source, copy, failure)) {
        std::filesystem::remove(copy, failure);  // An earlier attempt's.
        if (!failure && !source.empty()) std::filesystem::copy_file(source, copy, failure);
    }
    if (!failure && !source.empty() &&
        ::fsync(FileDescriptor(::open(copy.c_str(), O_RDONLY | O_CLOEXEC)).get()) != 0)
        failure.assign(errno, std::generic_category());
    if (failure)
        throw Error("cannot write {}: {}; state_dir needs room for a copy of the dump", copy,
                    failure.message());
}

void rename_if_present(const std::string& from, const std::string& to) {
    if (::rename(from.c_str(), to.c_str()) != 0 && errno != ENOENT)
        throw Error("cannot rename {} to {}: {}", from, to, errno_text(errno));
}

// The blank node has founded a cluster of its own, and the recovered system must found one in its place.
void dissolve_blank_cluster(const Settings& settings, uint64_t blank_system) {
    cluster::Endpoints endpoints(settings.etcd);
    cluster::Etcd etcd(endpoints);
    const cluster::Keys keys(settings.system_name);
    while (true) {
        const cluster::Live live = cluster::Live::read(etcd, keys, 0);
        if (!live.identity || live.identity->system_id != blank_system) return;
        if (live.roster.nodes.size() > 1)
            throw Error(
                "another node has joined since recoversystem; stop it, empty its state_dir, run etcdctl del "
                "--prefix {}, and start this node first",
                keys.root());
        etcd.run({{cluster::Condition::unchanged(keys.roster(), live.at(keys.roster()).modified)},
                  {cluster::Operation::erase(keys.root(), cluster::end_of(keys.root()))}});
    }
}

void replace_records(Store& store, const Records& records) {
    std::vector<std::string_view> kinds = copied_kinds();
    kinds.insert(kinds.end(), {DiskState::kind, Event::kind, membership_kind});
    std::vector<StoreChange> changes;
    for (const std::string_view kind : kinds)
        for (const auto& entry : store.load_by_key(kind)) changes.push_back({kind, entry.first});
    for (const auto& [name, record] : records) changes.push_back({name.first, name.second, record});
    store.commit(changes);
}

}  // namespace

bool is_blank(const Configuration& config) {
    return config.pools.size() + config.hosts.size() + config.host_clusters.size() +
               config.partnerships.size() + config.retirees.size() + config.unreleased_mdisks.size() ==
           0;
}

void stage_recovery(const Settings& settings, const Records& records, const std::string& dump_path) {
    stage_dump(settings, dump_path);
    const auto system = parse_record<System>(records.at({std::string(System::kind), System::serial}));
    write_backup(staged_path(settings),
                 Tag{.kind = Tag::Kind::file, .system = system.id}.frame(pack(records)));
}

bool is_recovery_staged(const Settings& settings) {
    return ::access(staged_path(settings).c_str(), F_OK) == 0;
}

std::unique_ptr<Store> finish_recovery(std::unique_ptr<Store> store, const Settings& settings) {
    if (!is_recovery_staged(settings)) return store;
    const Backup staged = read_backup(staged_path(settings));
    const std::string dump = settings.state_dir + "/cache.dump";
    if (const Configuration blank(*store); blank.system.id != staged.tag.system) {
        if (!is_blank(blank))
            throw Error(
                "this node got pools or hosts after recoversystem; remove {} to keep those, or move "
                "state_dir aside and run recoversystem again",
                staged_path(settings));
        if (!store->load(membership_kind).empty()) dissolve_blank_cluster(settings, blank.system.id);
        // The blank node's cache holds nothing, and would pass for another run's.
        const LocalFacts facts = load_local_facts(*store);
        ::unlink(facts.cache_path.c_str());
        // This may be the blank node's too, or one that someone has put here.
        rename_if_present(dump, fmt::format("{}.aside-{}", dump, wall_milliseconds()));
        replace_records(*store, staged.records);
    }
    rename_if_present(staged_dump_path(settings), dump);
    remove_file(staged_path(settings));
    log::info("this node is now the recovered system {:016X}", staged.tag.system);
    return store;
}

std::map<uint32_t, group::States> states_of_other_groups(Store& store, const Configuration& config) {
    std::map<uint32_t, group::States> states;
    for (const auto& [serial, record] : store.load_by_key(marks_kind)) {
        auto marks = parse_record<DiskState>(record);
        if (const Vdisk* vdisk = config.vdisk_or_retiree(serial); vdisk != nullptr && vdisk->io_group() != 0)
            states[vdisk->io_group()][group::marks_key(marks.serial)] = std::move(marks.bytes);
    }
    return states;
}

}  // namespace svc::mgmt::rescue
