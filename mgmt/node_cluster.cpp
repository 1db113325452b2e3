// Node: joining a cluster, following its changes, serving the I/O group's member, and leaving.
#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/events.h"
#include "mgmt/group_custodian.h"
#include "mgmt/job.h"
#include "mgmt/loss.h"
#include "mgmt/rescue/rebirth.h"

namespace svc::mgmt {
namespace {

// A stop gives up on a step that has got nowhere for this long, and saves the cache instead.
constexpr std::chrono::seconds stop_patience{15};

}  // namespace

void Node::join_cluster() {
    const bool has_objects = config_.pools.size() + config_.hosts.size() + config_.host_clusters.size() +
                                 config_.retirees.size() + config_.unreleased_mdisks.size() >
                             0;
    const uint64_t last_cache = local_.dirty_cache;
    founding_ = has_objects && store_->load(membership_kind).empty();
    if (founding_) {
        // What became of its cache is settled under the promises that it made as a single node.
        prepare_single();
        open_cache_memory();
    } else {
        const std::lock_guard lock(memory_mutex_);
        store_local_facts(local_);  // They may be in the system's record, which the cluster replaces.
    }
    // Before it joins, because a member cannot run alone again.
    if (last_cache != 0 && store_->load(membership_kind).empty()) {
        open_cache_memory();
        if (memory_->slices() > 1)
            throw Error(
                "several cores have left writes in this node's cache, and a cluster cannot take those over; "
                "first run the node without [cluster] and stop it cleanly");
    }
    const auto seed = [this] {
        return cluster::Seed{system_id_, with_counters({}), rescue::states_of_other_groups(*store_, config_)};
    };
    const auto cache_id = [this, last_cache] {
        // If a member has lost its cache, the group must find that out.
        if (!founding_ && last_cache != 0) return last_cache;
        open_cache_memory();
        return memory_->id();
    };
    cluster_ = std::make_unique<cluster::Cluster>(
        settings_, *store_,
        cluster::Options{
            {Configuration::kinds.begin(), Configuration::kinds.end()}, has_objects, seed, cache_id});
    {
        const std::lock_guard lock(memory_mutex_);
        founding_ = false;
    }
    id_ = cluster_->node_id();
    system_id_ = cluster_->system_id();
    config_ = Configuration(*store_);
    next_serial_ = config_.system.next_serial;
    events_.name_object({.id = id_, .name = settings_.name});
    open_copy_keeper();
    cluster_->publish(std::string(status_text(group::Standing::waiting)), "it is starting");
    cluster_->start({
        .on_change = [this] { follower_.wake(); },
        .on_question = [this](const std::string& text) { return encode(answer(decode<Question>(text))); },
        .on_expelled = [this](const std::string& reason) { process_.stop(has_left_ ? "" : reason); },
    });
}

// With both mutexes.
void Node::take_update() {
    const std::optional<cluster::Update> update = cluster_->take_update();
    if (!update) return;
    has_new_mdisks_ |= std::ranges::any_of(
        update->changes, [](const StoreChange& change) { return change.kind == Mdisk::kind; });
    try {
        apply(update->changes);
    } catch (const Error& error) {
        // The update is taken, and the picture is wrong, so nothing may act on it: the mutexes stay locked
        // until the process has gone. The next start reads the store, and fails there if it must.
        log::error("cannot apply the cluster's configuration: {}; restarting", error.what());
        process_.restart();
        while (true) ::pause();
    }
}

void Node::follow_cluster() {
    std::optional<SocketAddress> partner;
    for (const cluster::NodeInfo& node : cluster_->nodes())
        if (node.id == group::partner_of(id_)) partner = node.fabric;
    if (partner != std::exchange(partner_address_, partner))
        shards_.reactor().call([&] { group_->set_partner(partner); });
    if (const std::string fault = cluster_->fault(); fault != std::exchange(etcd_fault_, fault))
        fault.empty() ? events_.clear(etcd_unusable, {}) : events_.raise(etcd_unusable, {}, fault);

    uint64_t finished = 0;
    bool look_for_mdisks = false;
    {
        const std::lock_guard in_order(order_mutex_);
        const std::lock_guard lock(mutex_);
        take_update();
        while (!unfinished_.empty() && unfinished_.front().token.expired()) unfinished_.pop_front();
        finished = unfinished_.empty() ? cluster_->sequence() : unfinished_.front().sequence - 1;
        look_for_mdisks = std::exchange(has_new_mdisks_, false);
        changed_.notify_all();
    }
    // The next command may come to this node, and need them online.
    if (look_for_mdisks) {
        const std::lock_guard one_at_a_time(back_end_mutex_);
        storage_->backend().rescan();
    }
    cluster_->note_applied(finished);
}

void Node::refresh_configuration(std::function<void()> done) {
    errands_.add({std::nullopt, std::move(done)});
    errand_runner_.wake();
}

void Node::record_loss(const group::Loss& loss, std::function<void()> done) {
    errands_.add({loss, std::move(done)});
    errand_runner_.wake();
}

void Node::run_errands() {
    for (const Errand& errand : errands_.items()) {
        if (errand.loss) {
            store_loss(*errand.loss);
        } else {
            cluster_->catch_up();
            const std::lock_guard in_order(order_mutex_);
            const std::lock_guard lock(mutex_);
            take_update();
        }
        errands_.drop_first(1);
        shards_.reactor().post(errand.done);
    }
}

void Node::store_loss(const group::Loss& loss) {
    with_job([&](Job& job) {
        job.lock_cluster();
        announce_loss(loss);
        Transaction transaction = loss_in(config_, group::group_of(id_), loss);
        if (!transaction.changes.empty()) job.commit(std::move(transaction));
    });
}

void Node::fence_partner() { storage_->backend().fence(system_id_ + group::partner_of(id_)); }

void Node::fence_partner_on(const std::vector<uint64_t>& mdisks) {
    storage_->backend().fence(system_id_ + group::partner_of(id_), mdisks);
}

std::vector<uint64_t> Node::unsettled_mdisks() { return storage_->backend().unsettled(); }

bool Node::is_settled(uint64_t vdisk) { return storage_->is_settled(vdisk); }

void Node::on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) {
    housekeeper_.add({vdisk, tenure, std::move(state)});
}

void Node::restart(const std::string& reason) {
    events_.raise(node_restarted, {}, reason);
    process_.restart();
}

// A large cache may take long to drain, so only a standstill counts.
bool Node::wait_while_progressing(Pending& pending) {
    uint64_t least = UINT64_MAX;
    auto deadline = std::chrono::steady_clock::now() + stop_patience;
    while (!pending.wait_for(std::chrono::milliseconds(500))) {
        uint64_t left = 0;
        shards_.reactor().call([&] {
            cache::Cache& cache = homes_.front().volumes.cache();
            left = cache.dirty_pages() + cache.mirror().held_frames();
            for (const auto& [serial, held] : homes_.front().vdisks)
                left += group_->owner_of(serial) == id_ ? 1 : 0;
        });
        const auto now = std::chrono::steady_clock::now();
        if (left < least) deadline = now + stop_patience;
        least = std::min(least, left);
        if (now > deadline) return false;
    }
    return true;
}

void Node::leave_group() {
    if (!cluster_ || !recovered_) return;
    const auto step = [this](const std::function<void()>& start) {
        shards_.reactor().call(start);
        return wait_while_progressing(leaving_);
    };
    const auto hand_over = [this] { group_->member().hand_over(leaving_.add()); };
    const auto log_out = [this] {
        front_end_->stop(leaving_);
        return wait_while_progressing(leaving_);
    };
    const auto leave = [this] {
        group_->member().leave([this, done = leaving_.add()](bool spare) {
            cache_is_spare_ = spare;
            done();
        });
    };
    if (step(hand_over) && log_out()) step(leave);
    if (!cache_is_spare_) log::warning("the I/O group may still need this cache, so it is saved");
    const std::lock_guard lock(mutex_);
    has_left_ = true;
    changed_.notify_all();
}

}  // namespace svc::mgmt
