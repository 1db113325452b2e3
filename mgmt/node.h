// A running node: it wires the layers together from the stored configuration, and runs commands on them.
//
// Its life is `start`, `execute` from any number of threads, `quiesce`, `halt`. The last two are also for a
// `start` that threw.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "mgmt/configuration.h"
#include "mgmt/control_socket.h"
#include "mgmt/disk_state_store.h"
#include "mgmt/event_log.h"
#include "mgmt/front_end.h"
#include "mgmt/settings.h"
#include "mgmt/shard_thread.h"
#include "mgmt/space.h"
#include "mgmt/state_directory.h"
#include "mgmt/storage.h"

namespace svc::mgmt {

class Arguments;
class Job;
struct Reply;

struct Claim {
    const Job* job;
    bool exclusive;
};
using Claims = std::multimap<uint64_t, Claim>;  // By the object's serial.

class Node {
public:
    // Locks `state_dir` and reads the configuration. This, `start` and `halt` throw Error.
    explicit Node(Settings settings);
    ~Node();

    // Finds the mdisks, recovers the cache and lets hosts in.
    void start();
    std::string control_socket() const { return directory_.control_socket(); }
    Answer execute(const std::vector<std::string>& words);

    // Once no command is running: logs the hosts out, drains the cache and closes the back end. False if
    // dirty data may be left.
    bool quiesce();
    // Stops all I/O at once, saves the cache to `state_dir` unless it is `drained`, and frees its memory. It
    // may interrupt `quiesce` or a command, which then never return; so unless `drained`, do not destroy the
    // node.
    void halt(bool drained);

private:
    friend class Job;

    void open_cache_memory();
    void start_back_end();
    void start_vdisks();
    void start_hosts();
    void commit(Transaction transaction);
    Reply run(const Arguments& arguments);

    const Settings settings_;
    StateDirectory directory_;
    std::unique_ptr<Store> store_;

    std::mutex mutex_;  // Held by the running command, for the five below.
    Configuration config_;
    Space space_;
    uint64_t next_serial_;
    Claims claims_;
    std::condition_variable claims_released_;
    std::mutex back_end_mutex_;

    EventLog events_;
    ShardThread shard_;
    DiskStateStore disk_states_;
    std::unique_ptr<cache::CacheMemory> memory_;
    std::unique_ptr<Storage> storage_;
    std::unique_ptr<FrontEnd> front_end_;
    bool recovered_ = false;  // Until then, the cache's memory may hold writes that no drain would see.
};

}  // namespace svc::mgmt
