// Node: from the stored configuration to serving hosts. No command runs yet.
#include <sys/resource.h>

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/events.h"
#include "mgmt/node.h"

namespace svc::mgmt {
namespace {

backend::BackendConfig back_end_config(const Settings& settings, const System& system) {
    // Arrays tell nodes apart by this number, those of different systems too.
    const uint64_t unique_node = system.id + node_id;
    backend::BackendConfig config{.system_id = system.id, .node_id = unique_node, .paths = settings.paths};
    config.timeouts = settings.timeouts;
    config.initiator_name = settings.initiator_name;
    return config;
}

// Paths and connections need descriptors, and RDMA pins the cache.
void raise_limits() {
    for (const auto resource : {RLIMIT_NOFILE, RLIMIT_MEMLOCK}) {
        rlimit limit{};
        getrlimit(resource, &limit);
        limit.rlim_cur = limit.rlim_max;
        setrlimit(resource, &limit);
    }
}

void mark_corrupt(Transaction& transaction, Vdisk vdisk) {
    vdisk.corrupt = true;
    transaction.put(vdisk);
}

}  // namespace

void Node::start() {
    raise_limits();
    events_.name_object({.id = node_id, .name = settings_.name});
    const auto name_all = [this](const auto& registry) {
        for (const auto& [id, object] : registry.by_id()) events_.name_object(object);
    };
    name_all(config_.mdisks);
    name_all(config_.pools);
    name_all(config_.vdisks);
    name_all(config_.hosts);

    System system = config_.system;
    // As a GUID, this one is locally administered and not a group's.
    if (system.id == 0) system.id = (SystemRandom().next() >> 8) | uint64_t{0x02} << 56;
    system.srp_ports = place_srp_ports(system, settings_.srp);
    commit({.system = system});

    // First, as its lock stops a copy of this state_dir before that could fence the running node.
    open_cache_memory();
    start_back_end();
    start_vdisks();
    start_hosts();
    events_.raise(node_started, {}, "svcnode " SVC_VERSION);
}

void Node::start_back_end() {
    std::vector<Mdisk> unreleased;  // By a command that the last run did not finish.
    shard_.reactor().call([&] {
        storage_ = std::make_unique<Storage>(shard_.reactor(), back_end_config(settings_, config_.system));
        for (const auto& [id, pool] : config_.pools.by_id()) storage_->add_pool(pool);
        for (const auto& [id, mdisk] : config_.mdisks.by_id()) {
            backend::MdiskRecord disk = mdisk.disk;
            if (mdisk.awaits_release()) {
                disk.mode = mdisk.held_as;
                unreleased.push_back(mdisk);
            }
            storage_->backend().add(disk);
            if (mdisk.disk.mode == backend::MdiskMode::managed) storage_->add_to_pool(mdisk);
        }
    });
    std::unique_lock lock(mutex_);
    Job job(*this, lock);
    if (!unreleased.empty()) {
        // Before new disks are taken up, as one whose label is already gone would pass for one.
        job.with_back_end([](backend::Backend& back_end) { back_end.rescan(); });
        release(job, unreleased);
    }
    detect_mdisks(job, false);
}

void Node::open_cache_memory() {
    System system = config_.system;
    std::string path = fmt::format("{}/svcnode-{:016x}.cache", settings_.memory_dir, system.id);
    if (system.dirty_cache != 0 && system.cache_path != path &&
        ::access(system.cache_path.c_str(), F_OK) == 0) {
        log::warning("the cache stays at {} until after a clean stop", system.cache_path);
        path = system.cache_path;
    }
    SystemRandom random;
    memory_ = std::make_unique<cache::CacheMemory>(
        cache::CacheMemory::Options{path, directory_.cache_dump(), settings_.cache_bytes, system.dirty_cache},
        random);

    // What counts is the promise under which the writes were acknowledged, not today's setting.
    Transaction transaction;
    if (memory_->lost()) {
        for (const auto& [id, vdisk] : config_.vdisks.by_id())
            if (system.cache_had_ups && vdisk.cached) mark_corrupt(transaction, vdisk);
        events_.raise(cache_lost, {},
                      system.cache_had_ups
                          ? "cached vdisks are offline until recovervdisk"
                          : "as after a power cut, writes that no host had flushed may be gone");
        events_.flush();  // After the commit, nothing else would tell of the loss.
    }
    system.cache_had_ups = settings_.ups || (system.cache_had_ups && system.dirty_cache == memory_->id());
    system.dirty_cache = memory_->id();
    system.cache_path = path;
    transaction.system = system;
    commit(transaction);
}

void Node::start_vdisks() {
    std::map<uint64_t, std::vector<std::byte>> states;
    std::vector<StoreChange> orphans;  // Saved by a host while its vdisk was being removed.
    for (DiskState& state : load_all<DiskState>(*store_)) {
        if (config_.vdisks.contains(state.serial))
            states[state.serial] = std::move(state.bytes);
        else
            orphans.push_back({DiskState::kind, state.serial});
    }
    if (!orphans.empty()) store_->commit(orphans);

    shard_.reactor().call([&] {
        storage_->open_cache(*memory_);
        front_end_ = std::make_unique<FrontEnd>(shard_.reactor(), storage_->cache().parameter_buffers(),
                                                disk_states_, config_.system);
        for (const auto& [id, vdisk] : config_.vdisks.by_id()) {
            scsi::DiskConfig disk = storage_->add_vdisk(vdisk);
            disk.saved_state = std::move(states[vdisk.serial]);
            front_end_->scsi().add_disk(disk);
        }
        storage_->cache().recover([this](const std::vector<uint64_t>& serials) {
            Transaction transaction;
            for (const uint64_t serial : serials) mark_corrupt(transaction, config_.vdisks.at(serial));
            commit(transaction);
        });
    });
    recovered_ = true;
    for (const auto& [id, vdisk] : config_.vdisks.by_id())
        if (vdisk.corrupt)
            events_.raise(vdisk_corrupt, {EventObject::Type::vdisk, vdisk.serial},
                          "run recovervdisk, then check or restore its data");
}

void Node::start_hosts() {
    shard_.reactor().call([this] {
        for (const auto& [id, host] : config_.hosts.by_id()) {
            front_end_->set_host(host);
            for (const auto& [lun, mapping] : config_.luns_of(host))
                front_end_->scsi().map(host.serial, lun, mapping.vdisk);
        }
        front_end_->listen(settings_, config_.system, memory_->pages());
    });
}

}  // namespace svc::mgmt
