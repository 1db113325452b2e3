// A client of etcd's JSON gateway, which knows nothing of svcnode's keys. Calls block, and are for any
// thread.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "mgmt/cluster/errors.h"
#include "mgmt/settings.h"

namespace svc::cluster {

using Patience = std::chrono::milliseconds;
using Deadline = std::chrono::steady_clock::time_point;
inline Deadline after(Patience patience) { return std::chrono::steady_clock::now() + patience; }
inline bool has_passed(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

struct KeyValue {
    std::string key;
    std::string value;
    uint64_t created = 0;  // Revisions.
    uint64_t modified = 0;
    uint64_t lease = 0;
};

struct Condition {
    enum class Type : uint8_t { revision, exists, value };
    // Revision 0 is that of a key that does not exist.
    static Condition unchanged(std::string key, uint64_t revision) {
        return {Type::revision, std::move(key), revision};
    }
    static Condition exists(std::string key) { return {Type::exists, std::move(key)}; }
    static Condition holds(std::string key, std::string value) {
        return {Type::value, std::move(key), 0, std::move(value)};
    }

    Type type;
    std::string key;
    uint64_t revision = 0;
    std::string value;
};

// The first key after all that start with `prefix`, and the first after `key` itself.
std::string end_of(std::string prefix);
inline std::string just_after(const std::string& key) { return key + '\0'; }

// On one key, or with an `end` on all from `key` up to that.
struct Operation {
    enum class Type : uint8_t { get, put, erase };
    static Operation get(std::string key, std::string end = {}, uint64_t limit = 0) {
        return {.type = Type::get, .key = std::move(key), .end = std::move(end), .limit = limit};
    }
    static Operation put(std::string key, std::string value, uint64_t lease = 0) {
        return {.type = Type::put, .key = std::move(key), .value = std::move(value), .lease = lease};
    }
    static Operation erase(std::string key, std::string end = {}) {
        return {Type::erase, std::move(key), std::move(end)};
    }

    Type type;
    std::string key;
    std::string end;
    std::string value;
    uint64_t lease = 0;
    uint64_t limit = 0;
    bool keys_only = false;
};

// It is sent again if an endpoint is silent, and that endpoint may run it much later. So one that writes
// needs conditions under which a second run does no harm.
struct Txn {
    std::vector<Condition> conditions;
    std::vector<Operation> then;
    std::vector<Operation> otherwise;
};

struct Outcome {
    const KeyValue* find(const std::string& key) const;

    bool succeeded = false;
    bool repeated = false;  // An earlier try may have run.
    bool more = false;      // A limit cut `found` short.
    uint64_t revision = 0;
    uint64_t etcd_id = 0;
    std::vector<KeyValue> found;  // By all its gets.
};

// What a node's clients share, so that only one of them pays for finding an endpoint silent.
struct Endpoints {
    explicit Endpoints(mgmt::EtcdSettings given) : settings(std::move(given)) {}

    const mgmt::EtcdSettings settings;
    std::atomic<size_t> preferred = 0;
};

class Connection;

// No call waits for another: each has a connection to itself, which is then kept for the next. They throw
// Unreachable or Unanswered, or Error if etcd refuses.
class Etcd {
public:
    static constexpr Patience usual_patience{5000};

    // Throws Error if the certificates cannot be used.
    explicit Etcd(Endpoints& endpoints);
    ~Etcd();

    // Linearizable.
    Outcome run(const Txn& txn, Deadline deadline = after(usual_patience));

    struct Lease {
        uint64_t id = 0;
        std::chrono::seconds term{};  // etcd may grant more than was asked for.
    };
    Lease grant(std::chrono::seconds term);
    // False if it has lapsed.
    bool renew(uint64_t lease);
    void revoke(uint64_t lease, Deadline deadline = after(usual_patience));
    void compact(uint64_t revision);

    // Calls `on_news` once it is watching, and after changes under `prefix`. Returns, without saying why,
    // when the stream ends or has long been quiet. For one thread.
    void watch(const std::string& prefix, const std::function<void()>& on_news);
    // Ends a watch at an endpoint that others have given up.
    void check_watch();

    // Cuts calls short, and makes later ones fail.
    void close();

private:
    struct Reply;
    Reply call(const char* path, const std::string& body, Deadline deadline);
    std::shared_ptr<Connection> take_connection(size_t endpoint);
    void put_back(const std::shared_ptr<Connection>& connection, size_t endpoint, bool is_sound);

    Endpoints& endpoints_;
    std::atomic<bool> closed_ = false;
    std::mutex mutex_;
    std::vector<std::vector<std::shared_ptr<Connection>>> idle_;  // By endpoint.
    std::set<std::shared_ptr<Connection>> busy_;
    std::shared_ptr<Connection> watching_;
    size_t watched_endpoint_ = 0;
};

}  // namespace svc::cluster
