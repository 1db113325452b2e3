// All that the server holds. Members go in reverse order, so each may refer to those above it.
#pragma once

#include <list>
#include <map>
#include <set>

#include "core/pool.h"
#include "drivers/scsi/it_nexus.h"
#include "drivers/scsi/throttling.h"

namespace svc::scsi {

class Pair;

struct Host {
    HostConfig config;
    std::map<uint32_t, Disk*> luns;
    std::set<uint32_t> luns_elsewhere;
    List<ItNexus> logins;  // With the proxies of those at the partner.
    std::shared_ptr<WaitChannel> forward_share;
    Meter meter;
};

struct Inventory {
    Inventory(Shard& home, BufferSource& parameters, StateStore& state_store, std::string name,
              uint32_t max_commands);
    ~Inventory();

    // Null if no host has this port. A proxy is given the number of the partner's login that it stands for.
    ItNexus* open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict,
                        uint64_t proxy_of = 0);

    Shard& shard;
    BufferSource& parameter_buffers;
    StateStore& store;
    const std::string node_name;
    Composer reply;  // Lent to one command at a time, between two waits.
    Completions completions;
    Pool<Execution> executions;
    Throttling throttling{shard, *this};
    std::map<uint16_t, TargetPort> ports;
    std::map<uint16_t, Meter> port_meters;  // With the partner's, for what it passes on.
    std::map<uint64_t, Disk> disks;
    std::map<Uid, Disk*> disk_by_uid;
    std::map<uint64_t, Host> hosts;
    std::map<HostPort, Host*> host_by_port;
    std::list<Candidate> candidates;  // The most recent first.
    std::map<const ItNexus*, std::unique_ptr<ItNexus>> nexuses;
    std::unique_ptr<Pair> pair;  // Null on a single node.
};

}  // namespace svc::scsi
