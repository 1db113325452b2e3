// A running node: it wires the layers together from the stored configuration, and runs commands on them.
//
// Its life is `start`, `execute` from any number of threads, `leave_group`, `quiesce`, `halt`. The last three
// are also for a `start` that threw.
#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>

#include "core/lease.h"
#include "mgmt/cluster/cluster.h"
#include "mgmt/configuration.h"
#include "mgmt/control_socket.h"
#include "mgmt/event_log.h"
#include "mgmt/front_end.h"
#include "mgmt/housekeeper.h"
#include "mgmt/node_steward.h"
#include "mgmt/plan_keeper.h"
#include "mgmt/reconciler.h"
#include "mgmt/report.h"
#include "mgmt/settings.h"
#include "mgmt/shards.h"
#include "mgmt/space.h"
#include "mgmt/state_directory.h"

namespace svc::mgmt {

class Arguments;
class AuditLog;
class GroupCustodian;
class Inspector;
class Job;
class MeterReader;
class Partners;
struct Reply;

struct Claim {
    const Job* job;
    bool exclusive;
};
using Claims = std::multimap<uint64_t, Claim>;  // By the object's serial.

// What a node may ask of its process, from any thread. Neither blocks.
struct Process {
    // As at SIGTERM. With a reason, the process has failed.
    std::function<void(const std::string& failure)> stop;
    std::function<void()> restart;
};

class Node final : private group::Environment {
public:
    // Locks `state_dir` and reads the configuration. This, `start` and `halt` throw Error.
    explicit Node(Settings settings, Process process = {});
    ~Node();

    // Joins its cluster, finds the mdisks, recovers the cache and lets hosts in. It does not wait for a
    // partner.
    void start();
    std::string control_socket() const { return directory_.control_socket(); }
    Answer execute(const std::vector<std::string>& words, const Caller& caller = {});
    // No command runs meanwhile, so `look` must be quick.
    void inspect(const std::function<void(const Configuration&)>& look);

    // In a cluster: hands the vdisks over, logs the hosts out and leaves, or gives up. Commands may go on.
    void leave_group();
    // Once no command is running: logs the hosts out, drains the cache and closes the back end. False if
    // dirty data may be left.
    bool quiesce();
    // Stops all I/O at once, saves the cache to `state_dir` unless it is `drained`, and frees its memory.
    // Unless `drained`, it needs neither etcd nor the end of any other call, `start` included. Those may then
    // never return, so do not destroy the node.
    void halt(bool drained);
    void flush_events() { events_.flush(); }

private:
    friend class Job;
    friend class Housekeeper;
    friend class Partners;
    friend class PlanKeeper;

    // A change that some host's commands may not have let go of yet.
    struct Unfinished {
        uint64_t sequence;
        std::weak_ptr<void> token;
    };
    struct Errand {
        std::optional<group::Loss> loss;  // Or else a refresh.
        std::function<void()> done;
    };

    // node_start.cpp
    void prepare_single();
    void open_copy_keeper();
    void open_cache_memory();
    void map_cache_memory(const std::string& path);
    void store_local_facts(const LocalFacts& facts, Transaction along = {});
    void build_layers();
    void build_home(uint32_t number, const group::States& states);
    void release_alone(const Release& release);
    void build_front_end();
    void add_port(const scsi::TargetPort& port);
    std::vector<uint64_t> examine_cache();
    void recover_alone();
    void find_mdisks(Job& job);

    // node.cpp. The first five need `mutex_`.
    std::vector<StoreChange> with_counters(Transaction transaction) const;
    std::vector<StoreChange> store_alone(Transaction transaction);
    // The result ends once the hosts' commands on what was taken from them have.
    std::shared_ptr<Pending> apply(const std::vector<StoreChange>& records);
    void tell_event_log(const Changes& changes);
    void announce_loss(const group::Loss& loss);
    void with_job(const std::function<void(Job&)>& work);
    Reply run(const Arguments& arguments, const Caller& caller, bool& failed_midway);
    Reply run_audited(const Arguments& arguments, const Caller& caller);
    Report answer(const Question& question);
    void stop_workers();
    Status drain_cache();
    void end_background_work();

    // node_cluster.cpp
    void join_cluster();
    void follow_cluster();
    void take_update();
    void run_errands();
    void store_loss(const group::Loss& loss);
    bool wait_while_progressing(Pending& pending);

    void refresh_configuration(std::function<void()> done) override;
    void record_loss(const group::Loss& loss, std::function<void()> done) override;
    void fence_partner() override;
    void fence_partner_on(const std::vector<uint64_t>& mdisks) override;
    std::vector<uint64_t> unsettled_mdisks() override;
    bool is_settled(uint64_t vdisk) override;
    void on_released(uint64_t vdisk, uint64_t tenure, std::vector<std::byte> state) override;
    void restart(const std::string& reason) override;

    const Settings settings_;
    const Process process_;
    StateDirectory directory_;
    std::unique_ptr<Store> store_;
    std::unique_ptr<cluster::Cluster> cluster_;  // Null for a single node.
    uint32_t id_ = 1;
    uint64_t system_id_ = 0;
    bool founding_ = false;  // It brings a single node's objects, and still is that node.

    // Keeps the cluster's updates and this node's commits in one order. It is taken before `mutex_`, so that
    // no listing waits for etcd.
    std::mutex order_mutex_;
    std::mutex mutex_;  // Held by the running command, for all down to the blank line.
    Configuration config_;
    Space space_;
    uint64_t next_serial_ = 1;
    Claims claims_;
    std::deque<Unfinished> unfinished_;
    bool has_new_mdisks_ = false;  // From another node, and not looked for yet.
    std::atomic<bool> has_left_ = false;
    std::condition_variable changed_;  // The configuration, the claims or the cluster's nodes.

    std::mutex back_end_mutex_;
    std::mutex memory_mutex_;  // For the three below, until the node has started.
    LocalFacts local_;
    std::unique_ptr<cache::CacheMemory> memory_;
    bool halted_ = false;

    EventLog events_;
    std::unique_ptr<AuditLog> audit_;
    Housekeeper housekeeper_{*this};
    PlanKeeper plan_keeper_{*this};
    Inbox<Errand> errands_;
    Worker errand_runner_;
    Worker follower_;
    std::optional<SocketAddress> partner_address_;  // The follower's, as is the next.
    std::string etcd_fault_;

    Shards shards_;
    Lease lease_{shards_.reactor().shard()};
    NodeSteward steward_{homes_, lease_, [this] { plan_keeper_.note_findings(); }};
    std::shared_ptr<rescue::CopyKeeper> copy_keeper_;
    std::unique_ptr<Storage> storage_;
    Homes homes_;
    GroupCustodian* group_ = nullptr;  // In a cluster, the custodian of the one home.
    std::unique_ptr<Replication> replication_;
    std::unique_ptr<Partners> partners_;
    std::unique_ptr<scsi::Switchyard> switchyard_;  // Null if there is one shard.
    std::unique_ptr<FrontEnd> front_end_;
    std::unique_ptr<Reconciler> reconciler_;
    std::unique_ptr<Reporter> reporter_;
    std::unique_ptr<MeterReader> meters_;
    std::unique_ptr<Inspector> inspector_;
    bool recovered_ = false;  // Until then, the cache's memory may hold writes that no drain would see.
    Pending leaving_;         // A step that was given up may still end.
    std::atomic<bool> cache_is_spare_ = false;  // The group has gone on without it.
    std::atomic<bool> serving_ = false;         // `start` has ended well.
};

}  // namespace svc::mgmt
