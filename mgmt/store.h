// Where a node keeps what it must not forget: one JSON record per object. It blocks, so no shard calls it.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace svc::mgmt {

struct StoreChange {
    std::string_view kind;
    uint64_t key = 0;
    std::optional<std::string> record;  // Nothing erases it.
};

// A store with a record of this kind is a cluster node's, and no single node can open it.
inline constexpr std::string_view membership_kind = "membership";

// For any thread. Failures throw Error.
class Store {
public:
    virtual ~Store() = default;
    // In the order of their keys.
    virtual std::vector<std::string> load(std::string_view kind) = 0;
    virtual std::map<uint64_t, std::string> load_by_key(std::string_view kind) = 0;
    // All or nothing, and stable through power loss by the time it returns.
    virtual void commit(const std::vector<StoreChange>& changes) = 0;
};

// Creates the file if it is missing, for its owner only, as records hold secrets.
std::unique_ptr<Store> open_sqlite_store(const std::string& path, bool clustered = false);

}  // namespace svc::mgmt
