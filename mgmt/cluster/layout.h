// A cluster's keys in etcd, and what they hold. All this is a format: changing it needs a new
// `layout_version`.
#pragma once

#include <fmt/core.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "mgmt/cluster/etcd.h"
#include "mgmt/group/record.h"

namespace svc::cluster {

// Layouts 1 and 2 have the same keys, and the records of the database's formats 2 and 4.
inline constexpr uint32_t layout_version = 3;

class Keys {
public:
    static constexpr const char* all_clusters = "/svcnode/";
    explicit Keys(const std::string& cluster) : root_(all_clusters + cluster + "/") {}

    const std::string& root() const { return root_; }

    // Small. Every node watches these, and reads them in one go.
    std::string live() const { return root_ + "live/"; }
    std::string identity() const { return live() + "identity"; }
    std::string head() const { return live() + "head"; }
    std::string roster() const { return live() + "roster"; }
    std::string record(uint32_t group) const { return fmt::format("{}group/{}", live(), group); }
    // Names the one process that may act as this node. It outlasts that process's presence.
    std::string seat(uint32_t node) const { return fmt::format("{}seat/{}", live(), node); }
    std::string presence(uint32_t node) const { return fmt::format("{}present/{}", live(), node); }
    std::string locks() const { return live() + "lock/"; }
    // Written along with mail, to wake its reader.
    std::string asked_by(uint32_t node) const { return fmt::format("{}asked/{}", live(), node); }
    std::string answered() const { return live() + "answered"; }

    std::string log() const { return root_ + "log/"; }
    std::string entry(uint64_t sequence) const { return fmt::format("{}{:020}", log(), sequence); }
    std::string parts() const { return root_ + "parts/"; }
    std::string parts(uint64_t sequence) const { return fmt::format("{}{:020}/", parts(), sequence); }
    std::string parts(uint64_t sequence, uint64_t id) const {
        return fmt::format("{}{:016x}/", parts(sequence), id);
    }

    std::string states(uint32_t group) const { return fmt::format("{}states/{}/", root_, group); }
    // Written along with any of them.
    std::string states_changed(uint32_t group) const {
        return fmt::format("{}states-changed/{}", root_, group);
    }
    std::string questions(uint32_t node) const { return mail(node) + "question/"; }
    std::string answers(uint32_t node) const { return mail(node) + "answer/"; }
    std::string mail(uint32_t node) const { return fmt::format("{}mail/{}/", root_, node); }

private:
    std::string root_;
};

struct Identity {
    uint32_t layout = layout_version;
    uint64_t system_id = 0;
    std::array<std::byte, 32> secret{};
    uint64_t etcd_id = 0;
    uint64_t era = 0;             // Rises when a node restores etcd. Revisions compare only within one.
    uint64_t first_sequence = 0;  // Of this era.
    bool outdated = false;        // A node has seen later data than this etcd has.
};

struct RosterEntry {
    bool operator==(const RosterEntry&) const = default;

    uint32_t id = 0;
    std::string name;
    std::string fabric;
    uint64_t token = 0;  // Made up for its state_dir.
};

struct Roster {
    bool operator==(const Roster&) const = default;
    const RosterEntry* with_token(uint64_t token) const;

    uint64_t version = 0;
    std::vector<RosterEntry> nodes;  // By id.
};

// A point in the configuration's history.
struct Position {
    bool operator==(const Position&) const = default;

    uint64_t sequence = 0;
    uint64_t id = 0;           // Random, so that two histories differ.
    uint64_t whole_bytes = 0;  // Of the last entry that held the whole configuration.
    uint64_t later_bytes = 0;  // Of those since.
};

// One commit.
struct Entry {
    Position position;
    uint64_t previous_id = 0;
    bool whole = false;  // It replaces the configuration, and the log starts with it.
    uint32_t checksum = 0;
    uint32_t parts = 0;  // Keys that hold its records, if `records` does not.
    std::string records;
};

// By kind and key. Nothing erases.
using Records = std::map<std::pair<std::string, uint64_t>, std::optional<std::string>>;

struct Status {
    bool operator==(const Status&) const = default;

    uint64_t process = 0;  // Random.
    std::string place;     // Tells this state_dir, on this boot of this machine, from its copies.
    std::string standing;
    std::string detail;
    uint64_t applied = 0;
};

struct Letter {
    uint64_t process = 0;  // For which it is meant.
    uint32_t sender = 0;
    bool failed = false;
    std::string text;
};

// What a node's own store says of its cluster.
struct Membership {
    bool operator==(const Membership&) const = default;
    // Until then, etcd may or may not have taken the node in.
    bool is_complete() const { return node != 0; }

    std::string cluster;
    uint64_t token = 0;
    uint32_t node = 0;
    uint64_t system_id = 0;
    std::array<std::byte, 32> secret{};
    uint64_t era = 0;
    Position position;
    Roster roster;
    uint64_t record_revision = 0;  // The latest that it has seen of its group's record.
};

// For each of the above, and group::Record. `decode` throws Error.
template <class T>
std::string encode(const T& value);
template <class T>
T decode(const std::string& text);

// The live keys and a node's mail, at one moment.
struct Live {
    // Throws Error if the layout is newer. Node 0 has no mail.
    static Live read(Etcd& etcd, const Keys& keys, uint32_t node,
                     Deadline deadline = after(Etcd::usual_patience));
    // One that is absent has revision 0.
    const KeyValue& at(const std::string& key) const;
    std::vector<const KeyValue*> under(const std::string& prefix) const;

    Outcome outcome;
    std::optional<Identity> identity;
    Position head;
    Roster roster;
    std::map<uint32_t, Status> present;
};

}  // namespace svc::cluster
