// A node's place in a cluster, and all that it says to etcd. docs/etcd.md has the keys and the rules.
//
// To start: construct; load the configuration from the store; `start`. After that, any thread but the shard
// may call anything. A call that is not said to be local may block for some seconds, and throws Error.
//
// A command: `lock`; `take_update`, and apply it; check; `commit`; `note_applied`; drop the lock;
// `wait_until_applied`.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "mgmt/cluster/errors.h"
#include "mgmt/group/arbiter.h"
#include "mgmt/settings.h"
#include "mgmt/store.h"

namespace svc::cluster {

using Patience = std::chrono::milliseconds;
using Changes = std::vector<mgmt::StoreChange>;

// What a founder brings, besides the shared kinds in its store.
struct Seed {
    uint64_t system_id = 0;
    Changes changes;  // Made over those records, here too, but only if this node does found the cluster.
    std::map<uint32_t, group::States> states;  // Of other I/O groups, in a system that is being recovered.
};

struct Options {
    // The kinds of record that the cluster shares, as views of constants. Only `Cluster` may write these to
    // the store. It leaves other kinds alone, but for its own, "membership".
    std::vector<std::string_view> kinds;
    // The store holds a single node's pools, vdisks or hosts, so it may found a cluster but not join one.
    // Otherwise joining replaces its shared kinds. Ignored once the node is a member.
    bool has_objects = false;
    // Called only when about to found a cluster. Another founder may still win.
    std::function<Seed()> seed;
    // The ID of the cache that this node is about to run with. Called only when it founds a cluster with
    // `has_objects` (after `seed`), or restores etcd: its group's record then lists that cache.
    std::function<uint64_t()> cache_id;
    Patience join_patience{30'000};  // For etcd, if the node is no member yet.
};

// Each is called on a thread of the cluster's.
struct Listener {
    // `take_update`, `nodes` or `fault` may have news. It must not block.
    std::function<void()> on_change;
    // Answers `ask`; it may block. Up to four run at once. An Error is thrown again at the asker.
    std::function<std::string(const std::string& question)> on_question;
    // The node was removed, or another process has its place: stop. Called once; it must not block.
    std::function<void(const std::string& reason)> on_expelled;
};

// What others have committed since the last one. It is in the store already.
struct Update {
    uint64_t sequence = 0;  // Counts the cluster's commits.
    Changes changes;        // One a record, by kind and key. It may erase a record that was never seen.
};

struct NodeInfo {
    bool operator==(const NodeInfo&) const = default;

    uint32_t id = 0;
    std::string name;
    SocketAddress fabric;  // Where its partner finds it.
    // The rest is as last heard. Until etcd has answered, only this node is present.
    bool present = false;
    std::string standing;  // As published; empty at first, and while it is absent.
    std::string detail;
    uint64_t applied = 0;
};

class Cluster;

// The right to commit. A holder that dies or freezes loses it within seconds.
class CommandLock {
public:
    CommandLock(CommandLock&& other) noexcept;
    ~CommandLock();  // Does not block.

private:
    friend class Cluster;
    CommandLock(Cluster& cluster, std::string key) : cluster_(&cluster), key_(std::move(key)) {}

    Cluster* cluster_;
    std::string key_;
};

class Cluster {
public:
    // Founds, joins or returns, and brings the store up to date. A member starts from its store alone if etcd
    // does not answer. Throws Error with the reason and the way out. Lock `state_dir` first.
    Cluster(const mgmt::Settings& settings, mgmt::Store& store, const Options& options);
    ~Cluster();
    // Until now the store has stood still.
    void start(Listener listener);
    // Gives up the node's presence, ends every wait and joins the threads; no listener or arbiter's `done` is
    // called or posted afterwards. Not from a listener. It may be repeated.
    void stop();

    // Local, and constant.
    uint32_t node_id() const;
    uint64_t system_id() const;
    std::array<std::byte, 32> secret() const;

    // Local. In the order of their ids, with this one.
    std::vector<NodeInfo> nodes() const;
    // Local. Why etcd cannot be used now (silent, wiped, restored); else empty.
    std::string fault() const;
    // Local; the shard may call it too. Others see it soon.
    void publish(std::string standing, std::string detail);

    // Linearizable: afterwards, `take_update` and `nodes` have all that was committed before the call.
    void catch_up();
    // Local. Take and apply under one mutex, that of `commit`'s caller.
    std::optional<Update> take_update();
    // Local. The sequence of the last update taken or commit made; at first, that of the store.
    uint64_t sequence() const;
    // Local. This node now acts on all up to `sequence`. Call it after start-up too.
    void note_applied(uint64_t sequence);
    // The present nodes, this one aside, that have not noted it when patience ends. Never throws.
    std::vector<uint32_t> wait_until_applied(uint64_t sequence, Patience patience);

    // First come, first served, among this node's threads too. It ends with `catch_up`.
    CommandLock lock(Patience patience);
    // All or nothing, at any size, and only on top of `sequence()`. Writes the store, and returns the new
    // sequence; no update repeats it. If etcd stays silent, the Error says that the outcome is unknown, and
    // a change that was made arrives as an update.
    uint64_t commit(const CommandLock& lock, const Changes& changes);
    // Frees its place and name, and shuts it out of the arbiter. Deal with its group's record first.
    void remove_node(const CommandLock& lock, uint32_t node);

    // Runs the node's `on_question`, at most once. Each text may have 1 MiB. Throws Error if the node is
    // absent, leaves or is late; a question that it has not taken up by then is withdrawn.
    std::string ask(uint32_t node, const std::string& question, Patience patience);

    // Local; call it once. `post` must run its argument on the shard. It lives as long as the cluster.
    group::Arbiter& arbiter(std::function<void(std::function<void()>)> post);
    // Of any group. `partner_present` is false.
    group::View read_record(uint32_t group);
    group::States read_states(uint32_t group);
    // False if the record no longer has that revision.
    bool swap_record(uint32_t group, uint64_t revision, const group::Record& record);

private:
    friend class CommandLock;
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::cluster
