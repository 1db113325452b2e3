// Node: remote copy, between the SCSI server and the cache.
#include "core/plain_pages.h"
#include "tests/sim/node.h"
#include "vdisk/replicator.h"

namespace svc::sim {

void Node::start_replicator() { replicator = new vdisk::Replicator(process.shard, estate, wall_time); }

BlockDevice& Node::front_of(uint64_t vdisk, cache::Volume& volume) {
    if (replicator == nullptr) return volume;
    return replicator->attach(vdisk, volume,
                              *new PlainPages(process.shard.run_queue(), volume, volume.buffers()));
}

void Node::remove_front(uint64_t vdisk, const Action& done) {
    if (replicator == nullptr) return done();
    replicator->detach(vdisk, [kept = new Action(done)] { (*kept)(); });
}

}  // namespace svc::sim
