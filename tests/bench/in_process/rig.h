// A node's I/O path with no management. Each shard has a reactor, an SRP port on a stand-in, a SCSI server
// and a slice of the cache. With more than one, they are joined as in the product: by a switchyard above, and
// by bridges to the first shard below.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "cache/cache.h"
#include "core/bridge.h"
#include "core/ring_mesh.h"
#include "drivers/rdma/context.h"
#include "drivers/scsi/switchyard.h"
#include "drivers/srp/server.h"
#include "tests/bench/in_process/stand_in.h"

namespace svc::bench {

class Rig {
    // No event and no saved state is expected.
    struct Surroundings final : EventSink, scsi::StateStore {
        void raise(const EventKind& kind, EventObject, std::string) override { PANIC(kind.summary); }
        void clear(const EventKind&, EventObject) override {}
        void save(uint64_t, std::vector<std::byte>, CallbackOf<bool>) override { PANIC("a state was saved"); }

        SystemRandom random;
    };

public:
    struct alignas(128) Core {
        Core(Clock& clock, Surroundings& around, cache::CacheMemory& memory, uint32_t number,
             std::unique_ptr<StandIn> stand_in = std::make_unique<StandIn>());

        Shard shard;
        Reactor reactor{shard};
        cache::Cache cache;
        scsi::Server scsi;
        StandIn& fabric;
        rdma::Context adapters;
    };

    Rig(Clock& clock, uint32_t shards, uint64_t cache_bytes);

    Core& core(uint32_t number) { return cores_.at(number); }
    // What that shard's transports are given.
    scsi::Target& target(uint32_t number);
    // Both are null on one shard.
    Mesh* mesh() { return mesh_ ? &*mesh_ : nullptr; }
    Bridge* last_bridge() { return bridges_.empty() ? nullptr : &bridges_.back(); }

    // `lower` belongs to the first shard. Disks get the LUNs from 0 on, and the homes in turn.
    cache::Volume& add_disk(BlockDevice& lower);
    // It sees all the disks so far.
    void add_host(const scsi::HostPort& port);

    // These turn every shard on the calling thread.
    void turn_until(const std::function<bool()>& condition);
    void drain();
    void stop();

private:
    uint32_t home_of(uint32_t lun) const { return lun % static_cast<uint32_t>(cores_.size()); }

    Surroundings around_;
    cache::CacheMemory memory_;
    std::deque<Core> cores_;
    std::optional<RingMesh> mesh_;
    std::optional<scsi::Switchyard> switchyard_;
    std::deque<Causeway> causeways_;  // By shard.
    std::deque<Bridge> bridges_;
    std::deque<srp::Server> srp_;
    uint32_t disks_ = 0;
    uint32_t hosts_ = 0;
};

}  // namespace svc::bench
