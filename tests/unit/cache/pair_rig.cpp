#include "tests/unit/cache/pair_rig.h"

namespace svc::test {

PairedRig::PairedRig(CacheFiles& files, uint64_t seed) : Rig(files, seed, true) {
    link.set_receiver(*this);
    stored.floor = memory.floor();
}

PairFiles::PairFiles() {
    for (CacheFiles& files : *this) files.options.bytes = cache::CacheMemory::min_pair_bytes;
}

bool run_until(const std::array<Rig*, 2>& nodes, const std::function<bool()>& condition, Nanos limit) {
    std::vector<TestShard*> shards;
    Nanos now = 0;
    for (Rig* node : nodes) {
        if (node == nullptr) continue;
        shards.push_back(&node->shard);
        now = std::max(now, node->shard.fake_clock.time);
    }
    const Nanos end = now + limit;
    while (true) {
        for (TestShard* shard : shards) {
            shard->fake_clock.time = now;
            shard->begin_turn();
        }
        for (bool ran = true; ran;) {
            ran = false;
            for (TestShard* shard : shards) {
                if (condition()) return true;
                ran |= shard->finish_turn();
            }
        }
        if (now >= end) return false;
        now = end;
        for (const TestShard* shard : shards) now = std::min(now, shard->next_deadline().value_or(end));
    }
}

void attach(PairedRig& survivor, PairedRig& joiner) {
    survivor.link.connect(joiner.link);
    joiner.mirror.discard_copies();
    joiner.mirror.attach(survivor.mirror.capacity());
    survivor.mirror.attach(joiner.mirror.capacity());
}

}  // namespace svc::test
