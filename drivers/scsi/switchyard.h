// Lets a host's login on any shard reach disks that live on others. Each of the first few shards is a *home*:
// it has a server with every host and port, and with the disks that live there. A login has a nexus at each
// home, and its tasks go by their LUN. A node with one shard has no switchyard.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/courier.h"
#include "core/shard.h"
#include "drivers/scsi/server.h"

namespace svc::scsi {

// One shard's way to the homes, and the target of its transports. It belongs to that shard.
//
// Its transports know only their own logins. Where another shard has an older one of the same two ports, the
// older is evicted, and each home holds the new one's tasks and requests until the older one's have ended
// there.
class Gate : public Target {
public:
    // These follow the homes' own calls when they give, and may come before or after them when they take.
    virtual void set_host(const HostConfig& config) = 0;
    virtual void remove_host(uint64_t serial) = 0;
    virtual void map(uint64_t host_serial, uint32_t lun, uint32_t home) = 0;
    virtual void unmap(uint64_t host_serial, uint32_t lun) = 0;

protected:
    ~Gate() = default;
};

class Switchyard {
public:
    // For any thread: it touches no shard. A home is its server, or the router in front of that. The first
    // one lists the candidates, and answers for LUNs that are not mapped.
    Switchyard(Mesh& mesh, const std::vector<Shard*>& shards, const std::vector<Target*>& homes);
    // Close every nexus first, unless no shard will turn again.
    ~Switchyard();

    Gate& gate(uint32_t shard);

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::scsi
