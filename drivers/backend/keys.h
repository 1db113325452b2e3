// Reservation keys. A key is 24 bits for the node, 16 for the mdisk and 24 for the login.
#pragma once

#include <bitset>
#include <cstdint>
#include <vector>

namespace svc::backend {

inline constexpr uint32_t max_nodes = 8;
using NodeSet = std::bitset<max_nodes + 1>;  // By node, from 1.

class Keys {
public:
    // Of a single node, which counts as node 1 and knows no other; or of one in a cluster. Throws Error.
    Keys(uint64_t system_id, uint64_t node_id, bool clustered);

    uint32_t self() const { return self_; }
    // From 1 to `max_nodes`. Throws Error if it is not of this cluster.
    uint32_t node_number(uint64_t node_id) const;
    uint64_t make(uint64_t mdisk, uint64_t login) const;
    // The node that made this key for this mdisk, or 0 if none did.
    uint32_t maker(uint64_t key, uint64_t mdisk) const;

private:
    const uint64_t system_id_;
    std::vector<uint32_t> tags_;
    uint32_t self_ = 1;
};

}  // namespace svc::backend
