// Job: committing, and all that concerns other nodes.
#include <future>

#include "mgmt/events.h"
#include "mgmt/group_custodian.h"
#include "mgmt/job.h"
#include "mgmt/rescue/copy_keeper.h"

namespace svc::mgmt {
namespace {

// The lock's holder may be labelling a slow disk. One that is dead or frozen loses it much sooner.
constexpr std::chrono::seconds lock_patience{30};
constexpr std::chrono::seconds confirmation_patience{5};
constexpr std::chrono::milliseconds survey_patience{1500};

}  // namespace

std::unique_lock<std::mutex> Job::take_turn() {
    std::unique_lock turn(node_.order_mutex_, std::try_to_lock);
    if (!turn) unlocked([&] { turn.lock(); });
    return turn;
}

void Job::lock_cluster() {
    if (cluster() == nullptr || cluster_lock_) return;
    unlocked([this] { cluster_lock_.emplace(cluster()->lock(lock_patience)); });
    const auto turn = take_turn();
    node_.take_update();
    sequence_ = cluster()->sequence();
    check_caller();
}

void Job::commit(Transaction transaction) {
    begin_changes();
    has_committed_ = true;
    config.drop_orphaned_throttles(transaction.changes);
    if (cluster() == nullptr) {
        unconfirmed_.push_back(node_.apply(node_.store_alone(std::move(transaction))));
        return;
    }
    ASSERT(cluster_lock_.has_value());
    const auto turn = take_turn();
    const std::vector<StoreChange> records = node_.with_counters(std::move(transaction));
    in_doubt_ = true;
    if (cluster()->sequence() != sequence_)
        throw cluster::Conflict("This node lost the cluster's lock, and nothing was changed; try again");
    unlocked([&] { sequence_ = cluster()->commit(*cluster_lock_, records); });
    in_doubt_ = false;
    unconfirmed_.push_back(node_.apply(records));
}

void Job::confirm() {
    const std::vector<std::shared_ptr<Pending>> commits = std::exchange(unconfirmed_, {});
    const uint64_t sequence = cluster() != nullptr ? cluster()->sequence() : 0;
    unlocked([&] {
        node_.copy_keeper_->await_copy();
        if (cluster() == nullptr) {
            for (const auto& pending : commits) pending->wait();
            return;
        }
        std::vector<uint32_t> late = cluster()->wait_until_applied(sequence, confirmation_patience);
        if (!commits.empty() && !commits.back()->wait_for(confirmation_patience)) late.push_back(node_id());
        for (const uint32_t node : late) events.raise(node_late, {}, fmt::format("node {}", node));
    });
}

void Job::conclude() {
    cluster_lock_.reset();
    if (!unconfirmed_.empty()) confirm();
}

bool Job::await(const std::function<bool()>& condition, cluster::Patience patience) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    conclude();
    has_waited_ = true;
    if (!node_.changed_.wait_until(lock_, deadline, condition)) return false;
    confirm();
    return true;
}

std::vector<cluster::NodeInfo> Job::nodes() const {
    if (cluster() == nullptr)
        return {{.id = node_id(), .name = settings.name, .present = true, .standing = "online"}};
    std::vector<cluster::NodeInfo> nodes = cluster()->nodes();
    group::Standing own{};
    std::string detail;
    bool paired = false;
    node_.shards_.reactor().call([&] {
        const group::Member& member = node_.group_->member();
        own = member.standing();
        detail = member.detail();
        paired = member.paired();
    });
    // What this node sees for itself is newer than what etcd has heard, and needs no etcd.
    const bool heard = cluster()->fault().empty();
    for (cluster::NodeInfo& node : nodes) {
        const bool is_partner = node.id == group::partner_of(node_id());
        if (node.id == node_id()) {
            node.present = true;
            node.standing = status_text(own);
            node.detail = detail;
        } else if (is_partner && paired && own == group::Standing::online && (!node.present || !heard)) {
            node.standing = "online";
            node.detail = "only its partner hears from it";
        } else if (!node.present) {
            node.standing = "offline";
            node.detail = heard ? "etcd does not hear from it" : "there is no news of it without etcd";
        } else if (is_partner && !paired && own == group::Standing::online && node.standing == "online") {
            node.standing = "offline";
            node.detail = "its partner does not hear from it";
        } else if (node.standing.empty()) {
            node.standing = status_text(group::Standing::waiting);
        }
    }
    return nodes;
}

std::vector<cluster::NodeInfo> Job::nodes_in(uint32_t io_group) const {
    std::vector<cluster::NodeInfo> members = nodes();
    std::erase_if(members,
                  [&](const cluster::NodeInfo& node) { return group::group_of(node.id) != io_group; });
    return members;
}

NodeProfile Job::profile(uint32_t node) const {
    if (node == node_id()) return profile_of(node, settings, node_.local_.srp_ports);
    const auto stored = config.profiles.find(node);
    return stored != config.profiles.end() ? stored->second : NodeProfile{node};
}

void Job::remove_node(uint32_t node) {
    unlocked([&] { cluster()->remove_node(cluster_lock_.value(), node); });
}

Report Job::answer_of(uint32_t node, const Question& question, cluster::Patience patience) const {
    Report report = node == node_id() ? node_.answer(question)
                                      : decode<Report>(cluster()->ask(node, encode(question), patience));
    if (report.vdisks.size() == vdisks_a_report) {
        const Report rest =
            answer_of(node, {question.topic, question.subject, report.vdisks.back().serial + 1}, patience);
        report.vdisks.insert(report.vdisks.end(), rest.vdisks.begin(), rest.vdisks.end());
    }
    return report;
}

Report Job::ask(uint32_t node, const Question& question, cluster::Patience patience) {
    Report report;
    unlocked([&] { report = answer_of(node, question, patience); });
    return report;
}

std::vector<Report> Job::survey(const std::vector<cluster::NodeInfo>& nodes, const Question& question) {
    const bool can_ask = cluster() != nullptr && cluster()->fault().empty();
    std::vector<Report> reports;
    unlocked([&] {
        std::vector<std::future<Report>> answers;
        for (const cluster::NodeInfo& node : nodes)
            if (node.id == node_id() || (can_ask && node.present))
                answers.push_back(
                    std::async(node.id == node_id() ? std::launch::deferred : std::launch::async,
                               [&] { return answer_of(node.id, question, survey_patience); }));
        for (std::future<Report>& answer : answers) {
            try {
                reports.push_back(answer.get());
            } catch (const Error&) {
                continue;  // As if it were absent, which it will soon be.
            }
        }
    });
    return reports;
}

}  // namespace svc::mgmt
