// What only a running node knows or can do. A command puts the same questions to its own node and to others.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "mgmt/home.h"
#include "mgmt/readings.h"
#include "mgmt/records.h"
#include "vdisk/findings.h"
#include "vdisk/replicator.h"

namespace svc::mgmt {

class Replication;

struct Question {
    // The numbers go between nodes.
    enum class Topic : uint8_t {
        standing,
        vdisks,
        logins,
        candidates,
        reservations,
        mdisk,
        drain,
        clear_reservations,
        stop,
        meters,
        samples,
        alerts,
        cache,
    };

    Topic topic = Topic::vdisks;
    uint64_t subject = 0;  // A serial; or 0, for all the vdisks of the node's group.
    uint64_t from = 0;     // The lowest serial that is wanted of a list of meters, vdisks or alerts.
    uint8_t metered = 0;   // The kinds of object whose meters are wanted.
};

// An answer between nodes has at most 1 MiB.
inline constexpr size_t vdisks_a_report = 4096;

struct VdiskFacts {
    uint64_t serial = 0;
    uint32_t owner = 0;
    bool online = false;
    bool has_write_cache = false;
    uint64_t dirty_pages = 0;
    uint64_t read_hits = 0;
    uint64_t read_misses = 0;
    vdisk::Facts layers;  // From its owner. Empty too if it is one thick copy, and nothing is under way.
    // From its owner, if it has a replica.
    uint64_t revision = 0;  // Of the plan that hosts' requests meet.
    vdisk::ReplicaFacts replica;
};

struct VdiskReservations {
    uint64_t serial = 0;
    uint32_t owner = 0;
    scsi::ReservationView view;
};

// Each node exports its own, so these do not go between nodes.
struct CacheFacts {
    uint64_t pages = 0;
    uint64_t free_pages = 0;
    uint64_t dirty_pages = 0;
    uint64_t copied_pages = 0;  // The partner's dirty ones.
    bool is_mirrored = false;
};

// Only what was asked for is filled in.
struct Report {
    uint32_t node = 0;
    std::vector<VdiskFacts> vdisks;  // After a drain, too.
    std::vector<VdiskReservations> reservations;
    std::vector<Reading> readings;
    Nanos taken = 0;  // When those were, on the node's clock.
    std::vector<Sample> samples;
    std::vector<Event> alerts;
    uint64_t next_alert = 0;                // Where to go on from, if there are more.
    std::vector<uint64_t> pathless_mdisks;  // Among those that the alerts are about.
    CacheFacts cache;
    std::vector<scsi::HostPort> logins;
    std::vector<scsi::Candidate> candidates;  // Their `last_seen` is the time since.
    bool online = false;                      // The node, or the mdisk.
    std::string failure;
};

// Of each vdisk, what its owner says, or else what the other node does.
template <class T>
std::map<uint64_t, T> by_vdisk(const std::vector<Report>& reports, std::vector<T> Report::*list) {
    std::map<uint64_t, T> best;
    for (const Report& report : reports)
        for (const T& each : report.*list)
            if (each.owner == report.node || !best.contains(each.serial)) best[each.serial] = each;
    return best;
}

class Reporter {
public:
    Reporter(Storage& storage, Replication& replication, Homes& homes, uint32_t node)
        : storage_(storage), replication_(replication), homes_(homes), node_(node) {}

    // For any thread but a shard, with no lock held. It may wait for the back end.
    Report answer(const Question& question) const;

private:
    void for_each_vdisk(uint64_t only,
                        const std::function<void(Home&, uint64_t, const Home::Held&)>& visit) const;
    Home& home_with(uint64_t serial) const;
    void add_facts(Report& report, const Question& question) const;
    void add_reservations(Report& report, uint64_t only) const;
    std::string drain(uint64_t serial) const;
    std::string clear_reservations(uint64_t serial) const;

    Storage& storage_;
    Replication& replication_;
    Homes& homes_;
    const uint32_t node_;
};

// For Question and Report. `decode` throws Error.
template <class T>
std::string encode(const T& message);
template <class T>
T decode(const std::string& text);

}  // namespace svc::mgmt
