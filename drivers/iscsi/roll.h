// The sessions of the whole node, for its limits. Any shard may use it; only logins and logouts take its
// lock.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <tuple>

namespace svc::iscsi {

inline constexpr uint32_t max_sessions = 8192;
inline constexpr uint32_t max_sessions_per_initiator = 64;

class Roll {
public:
    using Key = std::tuple<std::string, uint64_t, uint16_t>;  // Name, ISID and portal group.

    // False at a limit. A session that replaces one on another shard counts as the same, and is never
    // refused.
    bool enter(const Key& key);
    void leave(const Key& key);
    bool is_on_several_shards(const Key& key);
    uint16_t next_handle() { return static_cast<uint16_t>(handles_++ % UINT16_MAX + 1); }

private:
    bool has_room_for(const std::string& initiator_name) const;

    std::mutex mutex_;
    std::map<Key, uint32_t> shards_with_;
    std::atomic<uint64_t> handles_ = 0;
};

}  // namespace svc::iscsi
