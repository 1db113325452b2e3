// Node: from the stored configuration to serving hosts. No command runs yet.
#include <sys/resource.h>

#include <future>

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/events.h"
#include "mgmt/group_custodian.h"
#include "mgmt/health/inspector.h"
#include "mgmt/loss.h"
#include "mgmt/meter_reader.h"
#include "mgmt/node.h"
#include "mgmt/partners.h"
#include "mgmt/replication.h"
#include "mgmt/rescue/copy_keeper.h"
#include "mgmt/sole_custodian.h"

namespace svc::mgmt {
namespace {

backend::BackendConfig back_end_config(const Settings& settings, uint64_t system_id, uint32_t node,
                                       Lease* lease) {
    // Arrays tell nodes apart by this number, those of different systems too.
    const uint64_t unique_node = system_id + node;
    backend::BackendConfig config{.system_id = system_id, .node_id = unique_node, .paths = settings.paths};
    config.timeouts = settings.timeouts;
    config.initiator_name = settings.initiator_name;
    config.lease = lease;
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

}  // namespace

void Node::start() {
    raise_limits();
    system_id_ = config_.system.id;
    // As a GUID, this one is locally administered and not a group's.
    if (system_id_ == 0) system_id_ = (SystemRandom().next() >> 8) | uint64_t{0x02} << 56;
    events_.name_object({.id = id_, .name = settings_.name});
    if (settings_.clustered()) {
        join_cluster();
    } else {
        open_copy_keeper();
        prepare_single();
    }

    // First, as its lock stops a copy of this state_dir before that could fence the running node.
    open_cache_memory();
    build_layers();
    const bool has_mdisks_to_release = !cluster_ && !config_.unreleased_mdisks.empty();
    with_job([this](Job& job) {
        find_mdisks(job);
        cluster_ ? job.on_shard([this] { group_->start(); }) : recover_alone();
        copy_keeper_->start();  // A single node has claimed its vdisks, so the first copy has their marks.
        recovered_ = true;
        const std::lock_guard lock(memory_mutex_);
        LocalFacts facts = local_;
        facts.cache_floor = memory_->floor();
        store_local_facts(facts);
    });
    if (!cluster_) copy_keeper_->await_copy();
    if (copy_keeper_->is_superseded()) throw Error("no host was let in");
    // Only now, as an outdated database could name a disk that is in use again.
    if (has_mdisks_to_release)
        with_job([](Job& job) {
            release_idle_mdisks(job);
            detect_mdisks(job, false);
        });
    // Until a copy knows of this run's cache, a recovery would not miss it, so flushes go to the arrays.
    if (!cluster_ && settings_.ups)
        shards_.reactor().call([this] {
            copy_keeper_->when_recoverable([this] {
                for (Home& home : homes_)
                    home.reactor.post([&home] { home.volumes.cache().set_power_protected(true); });
            });
        });
    if (cluster_) errand_runner_.start();  // The member cannot serve without it, and so not before the floor.
    meters_ = std::make_unique<MeterReader>(shards_, *storage_, homes_);
    front_end_->listen(settings_, local_.srp_ports, memory_->pages(),
                       [this](const scsi::TargetPort& port) { add_port(port); });
    partners_->start();
    serving_ = true;
    events_.raise(node_started, {}, "svcnode " SVC_VERSION);
    housekeeper_.start();
    plan_keeper_.start();
    inspector_ = std::make_unique<Inspector>([this](const auto& work) { with_job(work); });
    if (!cluster_) return;
    follower_
        .start();  // It tells the link where the partner is, so no page arrives before the floor is stored.
    housekeeper_.introduce_node();
}

// While the store stands still.
void Node::open_copy_keeper() {
    copy_keeper_ = std::make_shared<rescue::CopyKeeper>(
        shards_.reactor(), *store_,
        rescue::CopyKeeper::Options{.system = system_id_,
                                    .node = id_,
                                    .clustered = settings_.clustered(),
                                    .changes = config_.system.changes,
                                    .may_write = [this] { return !cluster_ || lease_.valid(); },
                                    .on_superseded = process_.stop});
}

// No I/O has outlived the last run, so only the retirees that are to be drained, or that
// have copies to pass on, still need their group.
void Node::prepare_single() {
    Transaction transaction;
    for (const auto& [serial, retiree] : config_.retirees)
        if (!retiree.keep_data && retiree.plan.shed.empty() && retiree.plan.is_simple())
            transaction.erase(retiree);
    for (const DiskState& state : load_all<DiskState>(*store_))
        // A recovered cluster's vdisks may have other tenures, and its member sorts the states out.
        if (!founding_ && config_.vdisk_or_retiree(group::tenure_of(state.serial)) == nullptr)
            transaction.erase(state);
    const std::lock_guard lock(memory_mutex_);
    store_local_facts(local_, transaction);
}

// With `memory_mutex_`. A member's facts are its own, and have no part in the cluster's transactions.
void Node::store_local_facts(const LocalFacts& facts, Transaction along) {
    if (halted_ && facts.dirty_cache != 0) throw Error("the node is stopping");
    if (settings_.clustered() && !founding_) {
        store_->commit({put(facts)});
        if (copy_keeper_) copy_keeper_->note({put(facts)});
    } else {
        config_.apply(store_alone(along.put(facts)));
    }
    local_ = facts;
}

void Node::map_cache_memory(const std::string& path) {
    // A pair's caches mirror each other over one link, which one shard serves.
    const size_t homes = settings_.clustered() ? 1 : std::max<size_t>(settings_.cores.size(), 1);
    SystemRandom random;
    memory_ = std::make_unique<cache::CacheMemory>(
        cache::CacheMemory::Options{.memory_path = path,
                                    .dump_path = directory_.cache_dump(),
                                    .bytes = settings_.cache_bytes,
                                    .dirty_id = local_.dirty_cache,
                                    .floor = local_.cache_floor,
                                    .set_aside = settings_.clustered() && !founding_,
                                    .slices = static_cast<uint32_t>(homes)},
        random);
}

void Node::open_cache_memory() {
    const std::lock_guard lock(memory_mutex_);
    if (halted_) throw Error("the node is stopping");
    if (memory_) return;
    // Nodes may share a machine. One that is restoring etcd has yet to learn its id.
    std::string suffix = id_ == 1 ? "" : fmt::format("-{}", id_);
    if (settings_.clustered() && !cluster_ && !founding_) suffix = "-" + settings_.name;
    std::string path = fmt::format("{}/svcnode-{:016x}{}.cache", settings_.memory_dir, system_id_, suffix);
    if (local_.dirty_cache != 0 && local_.cache_path != path &&
        ::access(local_.cache_path.c_str(), F_OK) == 0) {
        log::warning("the cache stays at {} until after a clean stop", local_.cache_path);
        path = local_.cache_path;
    }
    map_cache_memory(path);
    if (!memory_->set_aside_reason().empty()) events_.raise(cache_set_aside, {}, memory_->set_aside_reason());

    // What counts is the promise under which the writes were acknowledged, not today's setting. In a cluster
    // the partner may have them, so the group decides.
    Transaction transaction;
    if (memory_->lost() && (!settings_.clustered() || founding_)) {
        transaction = loss_in(config_, 0, {.all_offline = local_.cache_had_ups});
        announce_loss({.whole_cache = true, .all_offline = local_.cache_had_ups});
    }
    LocalFacts facts = local_;
    facts.cache_had_ups = settings_.ups || (facts.cache_had_ups && facts.dirty_cache == memory_->id());
    facts.dirty_cache = memory_->id();
    facts.cache_path = path;
    facts.srp_ports = place_srp_ports(facts.srp_ports, settings_.srp);
    store_local_facts(facts, transaction);
}

void Node::build_layers() {
    shards_.connect(memory_->slices());
    shards_.reactor().call([&] {
        storage_ = std::make_unique<Storage>(
            shards_.reactor(), shards_.mesh(),
            back_end_config(settings_, system_id_, id_, cluster_ ? &lease_ : nullptr), steward_);
        storage_->set_copy_keeper(*copy_keeper_);
        storage_->backend().keep_open(memory_->file());
    });
    group::States states;
    for (DiskState& state : load_all<DiskState>(*store_)) states[state.serial] = std::move(state.bytes);
    for (uint32_t number = 0; number < memory_->slices(); ++number)
        shards_.reactor(number).call([&] { build_home(number, states); });
    cluster_ ? steward_.serve_in_group(*storage_, group_->member()) : steward_.serve_alone(*storage_, states);
    build_front_end();
    shards_.reactor().call(
        [this] { replication_ = std::make_unique<Replication>(shards_, *storage_, homes_); });
    partners_ = std::make_unique<Partners>(*this);

    const Reconciler::Surroundings layers{shards_,       config_, *storage_,
                                          *replication_, homes_,  switchyard_.get()};
    reconciler_ = std::make_unique<Reconciler>(layers, id_, cluster_ != nullptr);
    reporter_ = std::make_unique<Reporter>(*storage_, *replication_, homes_, id_);
    const Changes everything = config_.everything();
    space_.apply(everything);
    tell_event_log(everything);
    reconciler_->apply(everything, nullptr);
    plan_keeper_.review_pools();
}

// On its shard.
void Node::build_home(uint32_t number, const group::States& states) {
    Reactor& reactor = shards_.reactor(number);
    Home& home = homes_.emplace_back(reactor, *store_);
    const auto make_server = [&](scsi::StateStore& store) {
        // To SCSI, the two nodes of a group are one target device.
        home.scsi.emplace(reactor.shard(), home.volumes.cache().parameter_buffers(), store,
                          target_name(config_.system, group::node_id_at(group::group_of(id_), 0)));
    };
    if (cluster_) {
        auto custodian = std::make_unique<GroupCustodian>(
            GroupCustodian::Surroundings{reactor, *cluster_, *this, lease_, home.volumes, *memory_,
                                         home.states},
            settings_, states);
        group_ = custodian.get();
        home.custodian = std::move(custodian);
        make_server(group_->member().states());
        group_->member().attach(*home.scsi);
    } else {
        home.volumes.open_slice(*memory_, number);
        make_server(home.states);
        home.custodian =
            std::make_unique<SoleCustodian>(reactor.shard(), home.volumes, *home.scsi, states,
                                            [this](const Release& release) { release_alone(release); });
    }
}

// On the vdisk's home, once its volume has gone.
void Node::release_alone(const Release& release) {
    shards_.reactor().post([this, release] {
        storage_->deactivate(release.vdisk, [this, release] { housekeeper_.add(release); });
    });
}

void Node::build_front_end() {
    std::vector<scsi::Target*> targets;
    for (Home& home : homes_) targets.push_back(cluster_ ? &group_->member().target() : &*home.scsi);
    std::vector<Shard*> shards;
    for (uint32_t shard = 0; shard < shards_.size(); ++shard)
        shards.push_back(&shards_.reactor(shard).shard());
    if (shards.size() > 1) switchyard_ = std::make_unique<scsi::Switchyard>(*shards_.mesh(), shards, targets);

    std::vector<FrontEnd::Seat> seats;
    for (uint32_t shard = 0; shard < shards_.size(); ++shard)
        seats.push_back({shards_.reactor(shard), switchyard_ ? switchyard_->gate(shard) : *targets.front()});
    front_end_ = std::make_unique<FrontEnd>(std::move(seats), shards_.mesh(), config_.system, id_);
}

// On the first shard, which lets no host in while it waits for the others.
void Node::add_port(const scsi::TargetPort& port) {
    homes_.front().scsi->add_port(port);
    for (auto home = homes_.begin() + 1; home != homes_.end(); ++home)
        home->reactor.call([&] { home->scsi->add_port(port); });
}

void Node::find_mdisks(Job& job) {
    // New disks are a change like any other, which a node of a cluster makes later, if it can.
    if (cluster_ || !config_.unreleased_mdisks.empty())
        job.with_back_end([this](backend::Backend& back_end) {
            if (!back_end.rescan().empty() && cluster_) housekeeper_.note_new_disks();
        });
    // One that awaits its release, and whose label is already gone, would pass for a new disk.
    if (!cluster_ && config_.unreleased_mdisks.empty()) detect_mdisks(job, false);
}

// All homes check their pages at the same time. Returns the vdisks that have lost some.
std::vector<uint64_t> Node::examine_cache() {
    std::vector<std::future<cache::Cache::Findings>> searches;
    for (Home& home : homes_)
        searches.push_back(std::async(std::launch::async, [&home] {
            cache::Cache::Findings found;
            home.reactor.call([&] { found = home.volumes.cache().examine(); });
            return found;
        }));
    std::vector<uint64_t> corrupt;
    for (auto& search : searches) {
        const cache::Cache::Findings found = search.get();
        corrupt.insert(corrupt.end(), found.corrupt.begin(), found.corrupt.end());
        // Pages in another slice than their vdisk's would be thrown away.
        for (const uint64_t serial : found.strangers) ASSERT(config_.vdisk_or_retiree(serial) == nullptr);
    }
    return corrupt;
}

void Node::recover_alone() {
    if (const std::vector<uint64_t> corrupt = examine_cache(); !corrupt.empty()) {
        announce_loss({.offline = corrupt});
        apply(store_alone(loss_in(config_, 0, {.offline = corrupt})));
    }
    for (Home& home : homes_) home.reactor.call([&] { home.volumes.cache().discard_unsound(); });
    // No sooner, because a start that fails before this point saves nothing.
    shards_.reactor().call([this] { memory_->end_recovery(); });
    shards_.reactor().call([this] { storage_->claim_all(); });
    for (Home& home : homes_) home.reactor.call([&] { home.volumes.cache().adopt_sound(); });
    shards_.reactor().call([this] { storage_->activate_all(); });
    for (Home& home : homes_)
        home.reactor.call([&] { static_cast<SoleCustodian&>(*home.custodian).start(); });
}

}  // namespace svc::mgmt
