// A real etcd, and nodes that are no more than a store and a `Cluster`.
#pragma once

#include <atomic>
#include <filesystem>
#include <future>
#include <mutex>
#include <thread>

#include "core/file_descriptor.h"
#include "mgmt/cluster/cluster.h"
#include "mgmt/cluster/etcd.h"

namespace svc::cluster {

inline constexpr Patience long_enough{60'000};

// Throws if it never holds.
void eventually(const std::function<bool()>& condition);

class TestEtcd {
public:
    TestEtcd();
    ~TestEtcd();

    void start();
    void stop();
    // Each leaves it running.
    void wipe();
    void back_up();
    void restore();

    Outcome run(const Txn& txn) { return client.run(txn); }
    size_t bytes_under(const std::string& prefix);
    // Whether its history still reaches back to the start.
    bool has_all_history() const;

    const std::string directory;  // For nodes too.
    const uint16_t port;
    Endpoints endpoints;
    Etcd client{endpoints};

private:
    pid_t process_ = 0;
};

// Stands between a node and etcd.
class Relay {
public:
    explicit Relay(uint16_t target);

    std::string url() const;

    std::atomic<bool> silent = false;
    // The next commit reaches etcd, but its answer is lost.
    std::atomic<bool> loses_an_answer = false;

private:
    void serve(const std::stop_token& stop, uint16_t target);

    FileDescriptor listener_;
    std::jthread thread_;
};

struct TestNode {
    using Things = std::map<uint64_t, std::string>;

    TestNode(const TestEtcd& etcd, const std::string& name, uint32_t io_group = 0);
    ~TestNode() { stop(); }

    // Or restarts.
    TestNode& start();
    void stop();
    // As a single node would have left it.
    void store_alone(const Changes& changes);
    void create_file(const std::string& name) const;

    uint64_t commit(const Changes& changes);
    uint64_t put(uint64_t key, const std::string& record) { return commit({{"thing", key, record}}); }
    // What its updates and commits add up to. Throws if the store differs.
    Things things();
    void take_update();

    std::optional<group::View> read();
    bool propose(uint64_t revision, const group::Record& record, const group::States& changes = {});
    std::optional<group::States> read_states();
    std::string expulsion() const;

    Cluster* operator->() const { return cluster.get(); }

    mgmt::Settings settings;
    Options options;
    std::function<std::string(const std::string&)> on_question;
    std::unique_ptr<mgmt::Store> store;
    std::unique_ptr<Cluster> cluster;

private:
    void apply(const Changes& changes);

    group::Arbiter* arbiter_ = nullptr;
    Things things_;
    mutable std::mutex mutex_;
    std::string expulsion_;
};

}  // namespace svc::cluster
