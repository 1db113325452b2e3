// One command while it runs. It holds the node's lock, except while it waits for hosts or disks; what it
// works on meanwhile is kept from other commands by `take` and `use`.
//
// A handler checks everything and commits one transaction; the reconciler does the rest. If `take` or `use`
// finds an object busy, the handler is run again from its start once that changes, so call them before any
// effect.
//
// In a cluster, a command that changes the configuration starts with the cluster's lock. Without that lock,
// any wait may outlast any object, so keep copies and not references.
#pragma once

#include <algorithm>
#include <functional>
#include <mutex>
#include <type_traits>
#include <vector>

#include "mgmt/command.h"
#include "mgmt/node.h"

namespace svc::mgmt {

class Job {
public:
    struct Busy {
        std::string name;
    };

    Job(Node& node, std::unique_lock<std::mutex>& lock);
    Job(const Job&) = delete;
    Job& operator=(const Job&) = delete;
    ~Job();

    // For an object that the command changes or removes.
    template <class T>
    const T& take(const T& object) {
        claim(object, true);
        return object;
    }
    // For one that must only stay as it is.
    template <class T>
    const T& use(const T& object) {
        claim(object, false);
        return object;
    }

    bool has_claimed(const Object& object) const;
    // By any command.
    bool is_claimed(const Object& object) const { return node_.claims_.contains(object.serial); }

    // An id, a serial and a name, from -name if it was given, for a new object. Until the commit, other
    // commands may be given the same id and name, so do not wait in between.
    Object new_object(const RegistryBase& registry, const Arguments& arguments);
    uint64_t new_serial() { return node_.next_serial_++; }
    // Throws Error, and then nothing has changed, unless the job is `in_doubt`.
    void commit(Transaction transaction);
    // A commit failed in etcd. It may have been made all the same, and another node may have the lock.
    bool in_doubt() const { return in_doubt_; }

    bool has_committed() const { return has_committed_; }

    // Throws Refusal if the calling user has lost its token or its role since the command arrived. A command
    // that has begun its changes is left to finish them.
    void check_caller() const;
    // Checks the caller for the last time. A commit does this itself.
    void begin_changes();
    bool has_begun_changes() const { return has_begun_changes_; }

    // Takes the cluster's lock, if there is one to take, catches up, and checks the caller. Throws Error.
    void lock_cluster();
    // Waits until every node that is present acts on all that this one knows, but not long for one that is
    // late.
    void confirm();
    // Drops the cluster's lock, and confirms the job's commits. Do so before any wait for an I/O group, which
    // may need the lock itself.
    void conclude();
    // Concludes, and lets other commands run until the condition holds. False if patience ended first.
    bool await(const std::function<bool()>& condition, cluster::Patience patience);

    // Null for a single node.
    cluster::Cluster* cluster() const { return node_.cluster_.get(); }
    uint32_t node_id() const { return node_.id_; }
    // In the order of their ids. Their `standing` is lsnode's status.
    std::vector<cluster::NodeInfo> nodes() const;
    std::vector<cluster::NodeInfo> nodes_in(uint32_t io_group) const;
    NodeProfile profile(uint32_t node) const;
    // With the cluster's lock, once its group's record no longer counts on it.
    void remove_node(uint32_t node);
    bool has_left_group() const { return node_.has_left_; }
    // Other commands run meanwhile. Throws Error.
    Report ask(uint32_t node, const Question& question, cluster::Patience patience);
    // The reports of those that are present and answer soon.
    std::vector<Report> survey(const std::vector<cluster::NodeInfo>& nodes, const Question& question);

    // Runs `work`, which must not block, on the first shard and returns its result.
    template <class Work>
    auto on_shard(Work work) {
        if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
            shards().reactor().call(work);
        } else {
            std::invoke_result_t<Work> result{};
            shards().reactor().call([&] { result = work(); });
            return result;
        }
    }
    // The same for each of many objects.
    template <class T, class Work>
    auto on_shard_each(const std::vector<const T*>& objects, Work work) {
        std::vector<std::invoke_result_t<Work, const T&>> results;
        results.reserve(objects.size());
        call_for_each(shards().reactor(), objects,
                      [&](const T* object) { results.push_back(work(*object)); });
        return results;
    }
    // Lets other commands run during `work`, which must not touch `config`.
    void unlocked(const std::function<void()>& work);
    // Concludes, and lets other commands run for that long.
    void pause(std::chrono::milliseconds time);
    // For the back end's calls that block: one at a time, while other commands run.
    void with_back_end(const std::function<void(backend::Backend&)>& work);

    const Settings& settings;
    const Configuration& config;
    EventLog& events;
    Caller caller;
    const AuditLog& audit() const { return *node_.audit_; }
    Storage& storage() { return *node_.storage_; }
    Partners& partners() { return *node_.partners_; }
    FrontEnd& front_end() { return *node_.front_end_; }
    Shards& shards() { return node_.shards_; }
    const Space& space() const { return node_.space_; }
    const vdisk::Catalog& catalog() const { return space().books().catalog(); }

private:
    friend class Drafting;

    vdisk::Books& books() { return node_.space_.books(); }
    void claim(const Object& object, bool exclusive);
    // Takes the order mutex, which comes before the one that the job holds.
    std::unique_lock<std::mutex> take_turn();
    Report answer_of(uint32_t node, const Question& question, cluster::Patience patience) const;

    Node& node_;
    std::unique_lock<std::mutex>& lock_;
    std::vector<Claims::iterator> claims_;
    bool has_waited_ = false;
    std::optional<cluster::CommandLock> cluster_lock_;
    uint64_t sequence_ = 0;  // Of what the handler has seen under that lock.
    bool in_doubt_ = false;
    bool has_committed_ = false;
    bool has_begun_changes_ = false;
    std::vector<std::shared_ptr<Pending>> unconfirmed_;
};

// Renames `object`, a copy that is about to be committed, if -name was given.
void apply_name(Object& object, const RegistryBase& registry, const Arguments& arguments);

}  // namespace svc::mgmt
