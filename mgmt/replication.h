// The replicator, on the first shard, and the ways between it and the caches of the vdisks that it copies.
#pragma once

#include <map>
#include <memory>

#include "mgmt/report.h"
#include "mgmt/shards.h"

namespace svc::mgmt {

class Replication {
public:
    // On the first shard, as are the next two.
    Replication(Shards& shards, Storage& storage, Homes& homes);
    ~Replication();

    vdisk::Replicator& replicator() { return replicator_; }
    void add_facts(VdiskFacts& facts) const;

    // Off the shards. From its return until the vdisk's volume goes, hosts' requests pass the replicator.
    void attach(uint64_t vdisk, uint32_t home);
    // Off the shards, once hosts have gone. From its return, remote copy leaves the caches alone.
    void detach_all();

private:
    struct Detour;

    void detach(uint64_t vdisk, uint32_t home, std::function<void()> done);
    Causeway& causeway(uint32_t near, uint32_t far);

    Shards& shards_;
    vdisk::Estate& estate_;
    Homes& homes_;
    std::map<std::pair<uint32_t, uint32_t>, Causeway> causeways_;
    std::map<uint64_t, std::unique_ptr<Detour>> detours_;
    vdisk::Replicator replicator_;
};

}  // namespace svc::mgmt
