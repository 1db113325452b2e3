// What the SRP servers of all shards share: the node's credits, and the shard of each initiator port. Any
// shard may use it; only logins and logouts take its lock.
#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "drivers/srp/credits.h"

namespace svc::srp {

class Roll {
public:
    // As `CreditBudget`.
    uint32_t take(const std::string& initiator);
    void give_back(const std::string& initiator, uint32_t credits);

    // The initiator's shard, which stays the same until each hold has been released. One that has no shard
    // gets that with the fewest holds.
    uint32_t hold_shard(const std::string& initiator, uint32_t shards);
    void release_shard(const std::string& initiator);

    // True if every credit is back and no initiator has a shard.
    bool empty() const;

private:
    struct Place {
        uint32_t shard = 0;
        uint32_t holds = 0;
    };

    mutable std::mutex mutex_;
    CreditBudget budget_;
    std::unordered_map<std::string, Place> places_;
    std::vector<uint32_t> holds_;  // By shard.
};

}  // namespace svc::srp
