// The halves of the commands for remote copy. An order changes one system, is the same whichever system gave
// it, and may be repeated. All this goes between systems as JSON, so changing it needs a new
// `Wire::protocol_version`, unless an older system can do without the change.
#pragma once

#include <chrono>

#include "mgmt/job.h"

namespace svc::mgmt {

using RemoteRole = vdisk::Replica::Role;

inline constexpr uint32_t min_cycle_seconds = 5;
inline constexpr uint32_t default_cycle_seconds = 300;
inline constexpr uint32_t max_cycle_seconds = 86'400;
inline constexpr size_t sides_an_order = 512;

// One system's part of a relationship.
struct Side {
    bool is(RemoteRole role) const { return replica.role == role; }

    vdisk::Replica replica;  // Blank if the system has no such relationship.
    uint64_t set_size = 0;
    uint64_t sectors = 0;
    uint32_t block_bytes = 0;
    Object vdisk;
    Object change_vdisk;  // Only one that an admin named: SVC's clients take any other for their doing.
    bool online = false;
    vdisk::ReplicaFacts facts;
};

struct Order {
    enum class Kind : uint8_t {
        describe,
        // Of a relationship.
        make,
        remove,
        join,
        set_change_vdisk,
        grow,
        // Of a set: a consistency group, or a relationship that is in none.
        rename,  // Or of a relationship that is in one.
        make_group,
        remove_group,
        set_period,
        take_role,
        stop,
        open,
        hand_over,  // The primary becomes a secondary, once the other side has all its writes.
    };

    Kind kind = Kind::describe;
    uint64_t key = 0;
    std::vector<uint64_t> keys;  // Of the relationships to describe.
    bool is_rehearsal = false;   // Of `make` or `grow`: it only checks.
    std::string name;
    std::string vdisk;
    std::string change_vdisk;  // Empty for one of the system's own making.
    uint64_t set = 0;
    uint32_t cycle_seconds = 0;
    bool in_sync = false;
    bool is_migration = false;
    uint64_t sectors = 0;
    RemoteRole role = RemoteRole::idle;
    // What the command saw. If that has changed, hosts may have written what the admin knows nothing of.
    RemoteRole old_role = RemoteRole::idle;
    std::vector<Side> master;  // For the aux's `make`.
};

// Both return the sides that were asked for or made, drop the cluster's lock, and throw Refusal or Error.
std::vector<Side> order_here(Job& job, uint64_t partner, const Order& order);
// It also throws NoAnswer.
std::vector<Side> order_there(Job& job, uint64_t partner, const Order& order);
// Where the partner says that it serves REST; empty if it serves none, or is silent.
std::string console_of(Job& job, uint64_t partner);
// Throws nothing. No change is begun after the deadline.
std::string answer_partner(Job& job, uint64_t partner, const std::string& question,
                           std::chrono::steady_clock::time_point deadline);

// From the configuration alone.
Side side_of(const Job& job, const Relationship& relationship);
std::vector<const Relationship*> members_of(const Job& job, uint64_t set);
std::string partner_name(const Job& job, uint64_t partner);

// remote_halves.cpp
struct Orderer {
    uint64_t partner;
    // Only for the partner's orders.
    std::optional<std::chrono::steady_clock::time_point> deadline;
};
std::vector<Side> carry_out(Job& job, const Orderer& orderer, const Order& order);
// The longest that it waits for anything.
std::chrono::seconds patience_for(const Order& order);

}  // namespace svc::mgmt
