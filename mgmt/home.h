// What a shard has for the vdisks that live on it. Only that shard touches it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "mgmt/custodian.h"
#include "mgmt/disk_state_store.h"
#include "mgmt/volumes.h"

namespace svc::mgmt {

struct Home {
    // A vdisk of this node's group, as it was last passed on.
    struct Held {
        uint64_t tenure;
        uint64_t sectors;
        uint32_t node;
        bool cached;
        bool retired = false;  // The SCSI server no longer has it.
        bool keep_data = false;
    };

    Home(Reactor& its_reactor, Store& store)
        : reactor(its_reactor), states(store, reactor), volumes(reactor.shard()) {}

    Reactor& reactor;
    DiskStateStore states;
    Volumes volumes;
    std::unique_ptr<Custodian> custodian;
    std::optional<scsi::Server> scsi;
    // It changes only while the reconciler waits for the shard, so the reconciler may read it at any time.
    std::map<uint64_t, Held> vdisks;
};

using Homes = std::deque<Home>;

// Ids are dense, so this is even. It must not change while the cache is dirty, and neither number does.
inline uint32_t home_of(const Vdisk& vdisk, const Homes& homes) {
    return static_cast<uint32_t>(vdisk.id % homes.size());
}

}  // namespace svc::mgmt
