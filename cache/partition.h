// One pool's part of the cache: its shares of the credits, and its own requests to the back end. A slow or
// dead array can use up only these.
#pragma once

#include "cache/destager.h"
#include "cache/lease_source.h"
#include "core/pool.h"

namespace svc::cache {

struct Partition {
    struct ReadAhead {
        PageLease lease;
        BlockIo io;
    };

    Partition(Shard& shard, PageTable& table, WaitChannel& read_credits, WaitChannel& write_credits,
              Callback writer_waits, Callback stuck_changed)
        : reads(shard.run_queue(), read_credits),
          writes(shard.run_queue(), write_credits),
          leases(table, reads, writes, writer_waits),
          destager(shard, writes, stuck_changed),
          transfers(shard.run_queue(), 512),
          reserves(shard.run_queue(), 4096),
          read_aheads(shard.run_queue(), 16) {}

    Quota reads;
    Quota writes;
    LeaseSource leases;
    Destager destager;
    Pool<BlockIo> transfers;
    Pool<BlockIo> reserves;  // Apart, so that writes that wait for space hold up nothing else.
    Pool<ReadAhead> read_aheads;
    uint32_t volumes = 0;
};

}  // namespace svc::cache
