// What all the SRP ports of a shard share.
#pragma once

#include "core/pool.h"
#include "drivers/rdma/context.h"
#include "drivers/scsi/transport.h"
#include "drivers/srp/request.h"
#include "drivers/srp/roll.h"

namespace svc::srp {

struct Resources {
    Resources(rdma::Context& rdma_context, scsi::Target& scsi_target, Roll& node_roll, uint32_t max_requests)
        : context(rdma_context),
          shard(context.shard()),
          target(scsi_target),
          roll(node_roll),
          requests(shard.run_queue(), max_requests),
          spills(shard.run_queue(), requests.capacity()),
          last_nexus_gone(shard.run_queue(), 0) {}

    rdma::Context& context;
    Shard& shard;
    uint32_t shard_number = 0;  // For the log.
    scsi::Target& target;
    Roll& roll;
    Pool<Request> requests;
    Pool<Spill> spills;
    uint32_t nexus_count = 0;
    WaitChannel last_nexus_gone;
};

}  // namespace svc::srp
