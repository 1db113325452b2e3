// Two caches of a pair, each on a shard of its own, so that either can be killed. The test stands in for
// membership.
#pragma once

#include <array>

#include "tests/unit/cache/rig.h"

namespace svc::test {

struct PairedRig : Rig, Link::Receiver {
    PairedRig(CacheFiles& files, uint64_t seed);
    virtual ~PairedRig() = default;

    void on_connected() override {}
    void on_disconnected() override { mirror.detach(); }
    void on_message(Link::Topic /*topic*/, std::span<const std::byte> message) override {
        ASSERT(mirror.on_message(message));
    }

    cache::Mirror& mirror = cache.mirror();
    cache::Mirror::Damage damage = mirror.recover();
};

struct PairFiles : std::array<CacheFiles, 2> {
    PairFiles();
};

// As TestShard's, with the clocks in step. Either node may be null.
bool run_until(const std::array<Rig*, 2>& nodes, const std::function<bool()>& condition, Nanos limit);
// Connects and attaches them.
void attach(PairedRig& survivor, PairedRig& joiner);

}  // namespace svc::test
