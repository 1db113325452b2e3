#include "mgmt/housekeeper.h"

#include "core/log.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/drafting.h"

namespace svc::mgmt {
namespace {

using namespace std::chrono_literals;

// The vdisk, if it still waits for this release.
const Vdisk* awaiting(const Configuration& config, const Release& release) {
    const Vdisk* vdisk = config.vdisk_or_retiree(release.vdisk);
    if (vdisk == nullptr || vdisk->tenure != release.tenure) return nullptr;
    return vdisk->moving_to != 0 || config.retirees.contains(release.vdisk) ? vdisk : nullptr;
}

void put_move(Job& job, Drafting& drafting, Vdisk moved, const Release& release) {
    moved.node = std::exchange(moved.moving_to, 0);
    moved.tenure = job.new_serial();
    moved.arrival_state = release.state;
    moved.draining = false;
    drafting.put(moved);
}

void commit_releases(Job& job, const std::vector<Release>& releases) {
    Drafting drafting(job);
    drafting.commit([&](vdisk::Draft& draft) {
        std::set<uint64_t> seen;  // A release may be reported again.
        for (const Release& release : releases) {
            const Vdisk* waiting = awaiting(job.config, release);
            if (waiting == nullptr || !seen.insert(release.vdisk).second) continue;
            if (waiting->plan.retired)
                draft.erase(release.vdisk);
            else
                put_move(job, drafting, *waiting, release);
            if (job.cluster() == nullptr)
                drafting.transaction.erase(DiskState{release.tenure})
                    .erase(DiskState{group::marks_key(release.tenure)});
        }
    });
}

std::vector<Vdisk> leaving(const Configuration& config, uint32_t io_group) {
    std::vector<Vdisk> vdisks;
    for (const auto& [serial, retiree] : config.retirees)
        if (retiree.io_group() == io_group) vdisks.push_back(retiree);
    for (const uint64_t serial : config.moving_vdisks)
        if (config.vdisks.at(serial).io_group() == io_group) vdisks.push_back(config.vdisks.at(serial));
    return vdisks;
}

// What any node could do is left to one.
bool is_first_present(const Job& job) {
    const std::vector<cluster::NodeInfo> nodes = job.nodes();
    const auto first = std::ranges::find_if(nodes, &cluster::NodeInfo::present);
    return first != nodes.end() && first->id == job.node_id();
}

}  // namespace

Housekeeper::Housekeeper(Node& node)
    : node_(node),
      worker_("finish an earlier change", node.settings_.clustered() ? 500ms : 60s, [this] { do_round(); }) {}

void Housekeeper::add(Release release) {
    releases_.add(std::move(release));
    worker_.wake();
}

void Housekeeper::introduce_node() {
    try {
        if (node_.cluster_->fault().empty()) return node_.with_job([this](Job& job) { record_node(job); });
    } catch (const Error& error) {
        log::warning("cannot store this node's ports and disks yet: {}", error.what());
    }
    introduction_due_ = true;
}

void Housekeeper::record_node(Job& job) {
    const NodeProfile profile = job.profile(job.node_id());
    if (const auto stored = job.config.profiles.find(profile.serial);
        stored == job.config.profiles.end() || stored->second != profile) {
        job.lock_cluster();
        job.commit(Transaction().put(profile));
    }
    if (has_new_disks_) {
        job.lock_cluster();
        detect_mdisks(job, false);
        has_new_disks_ = false;
    }
    job.conclude();
    introduction_due_ = false;
}

void Housekeeper::do_round() {
    node_.with_job([this](Job& job) { record_releases(job); });
    if (introduction_due_) node_.with_job([this](Job& job) { record_node(job); });
    node_.with_job([this](Job& job) {
        if (!is_first_present(job)) {
            // Nodes may come and go before it is this one's turn again.
            empty_since_.clear();
            fenced_tenures_.clear();
            return;
        }
        for (uint32_t io_group = 0; io_group < group::max_groups; ++io_group) release_orphans(job, io_group);
        release_idle_mdisks(job);
    });
}

void Housekeeper::record_releases(Job& job) {
    const std::vector<Release> releases = releases_.items();
    if (std::ranges::any_of(releases,
                            [&](const Release& each) { return awaiting(job.config, each) != nullptr; })) {
        job.lock_cluster();
        commit_releases(job, releases);
    }
    releases_.drop_first(releases.size());
}

// True once nothing that the group's former nodes sent can land on these vdisks.
bool Housekeeper::fence_off(Job& job, const std::vector<Vdisk>& orphans) {
    std::set<uint64_t> unfenced;
    std::set<uint64_t> all;
    for (const Vdisk& vdisk : orphans) {
        const std::vector<uint64_t> mdisks = vdisk.plan.mdisks();
        all.insert(mdisks.begin(), mdisks.end());
        if (fenced_tenures_.insert(vdisk.tenure).second) unfenced.insert(mdisks.begin(), mdisks.end());
    }
    return job.on_shard([&] {
        backend::Backend& back_end = job.storage().backend();
        for (uint32_t place = 0; place < 2 && !unfenced.empty(); ++place)
            back_end.fence(job.config.system.id + group::node_id_at(orphans[0].io_group(), place),
                           {unfenced.begin(), unfenced.end()});
        return std::ranges::all_of(all, [&](uint64_t mdisk) { return back_end.settled(mdisk); });
    });
}

void Housekeeper::release_orphans(Job& job, uint32_t io_group) {
    if (!job.nodes_in(io_group).empty()) {
        if (empty_since_.erase(io_group) > 0) fenced_tenures_.clear();
        return;
    }
    const Time empty_since =
        empty_since_.try_emplace(io_group, std::chrono::steady_clock::now()).first->second;
    if (leaving(job.config, io_group).empty()) return;

    // With the lock, no node can join the group and be fenced by mistake.
    job.lock_cluster();
    const std::vector<Vdisk> orphans = leaving(job.config, io_group);
    if (orphans.empty() || !job.nodes_in(io_group).empty()) return;
    group::Record record;
    group::States states;
    job.unlocked([&] {
        record = job.cluster()->read_record(io_group).record;
        states = job.cluster()->read_states(io_group);
    });
    // A node that was removed while it was cut off goes on until its lease runs out.
    if (std::chrono::steady_clock::now() - empty_since < 2 * std::chrono::nanoseconds(record.lease)) return;
    if (!fence_off(job, orphans)) return;

    std::vector<Release> releases;
    for (const Vdisk& vdisk : orphans) {
        const auto saved = states.find(vdisk.tenure);
        releases.push_back(
            {vdisk.serial, vdisk.tenure, saved != states.end() ? saved->second : vdisk.arrival_state});
    }
    commit_releases(job, releases);
    for (const Vdisk& vdisk : orphans) fenced_tenures_.erase(vdisk.tenure);
}

}  // namespace svc::mgmt
