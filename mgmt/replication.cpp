#include "mgmt/replication.h"

#include "cache/volume.h"
#include "core/plain_pages.h"
#include "mgmt/text.h"

namespace svc::mgmt {

// Hosts' requests come to the inlet. Until the replicator has the vdisk, that passes them to the cache by the
// way that the replicator's own will take, so none of those can overtake them.
struct Replication::Detour {
    // The home's. The bridges are only for one that is not the first shard.
    std::optional<PlainPages> pages;
    std::optional<Bridge> to_inlet;
    // The first shard's.
    std::optional<Bridge> to_cache, to_pages;
    std::optional<Junction> inlet, cache, plain;
    std::function<void()> on_detached;
};

Replication::Replication(Shards& shards, Storage& storage, Homes& homes)
    : shards_(shards),
      estate_(storage.estate()),
      homes_(homes),
      replicator_(shards.reactor().shard(), estate_, wall_milliseconds) {}

Replication::~Replication() = default;

void Replication::add_facts(VdiskFacts& facts) const {
    const vdisk::Plan& plan = estate_.catalog().plan(facts.serial);
    if (!plan.replica || !detours_.contains(plan.serial)) return;
    facts.revision = plan.revision;
    facts.replica = replicator_.facts(plan.serial);
}

Causeway& Replication::causeway(uint32_t near, uint32_t far) {
    return causeways_.try_emplace({near, far}, *shards_.mesh(), near, far).first->second;
}

// Each part is made on the shard of the device that it leads to, while the others are not yet in use.
void Replication::attach(uint64_t vdisk, uint32_t home) {
    Reactor& first = shards_.reactor();
    bool is_attached = false;
    first.call([&] { is_attached = detours_.contains(vdisk); });
    if (is_attached) return;

    auto detour = std::make_unique<Detour>();
    cache::Volume* volume = nullptr;
    homes_[home].reactor.call([&] {
        volume = &homes_[home].volumes.at(vdisk);
        detour->pages.emplace(homes_[home].reactor.shard().run_queue(), *volume, volume->buffers());
        if (home == 0) return;
        detour->to_cache.emplace(causeway(0, home), *volume);
        detour->to_pages.emplace(causeway(0, home), *detour->pages);
    });
    first.call([&] {
        if (home == 0) {
            detour->cache.emplace(*volume, *volume);
            detour->plain.emplace(*volume, *detour->pages);
        } else {
            // What lies under the cache is on this shard, and has the same size.
            detour->cache.emplace(estate_.device(vdisk), *detour->to_cache);
            detour->plain.emplace(estate_.device(vdisk), *detour->to_pages);
        }
        detour->inlet.emplace(*detour->cache, *detour->cache);
        if (home != 0) detour->to_inlet.emplace(causeway(home, 0), *detour->inlet);
    });
    homes_[home].reactor.call([&] {
        BlockDevice& way = home == 0 ? static_cast<BlockDevice&>(*detour->inlet) : *detour->to_inlet;
        homes_[home].volumes.divert(vdisk, way, [this, vdisk, home](std::function<void()> done) {
            shards_.reactor().post([this, vdisk, home, done] { detach(vdisk, home, done); });
        });
    });
    first.call([&] {
        detour->inlet->divert(replicator_.attach(vdisk, *detour->cache, *detour->plain));
        detours_[vdisk] = std::move(detour);
    });
}

void Replication::detach(uint64_t vdisk, uint32_t home, std::function<void()> done) {
    detours_.at(vdisk)->on_detached = std::move(done);
    replicator_.detach(vdisk, [this, vdisk, home] {
        homes_[home].reactor.post(std::move(detours_.extract(vdisk).mapped()->on_detached));
    });
}

void Replication::detach_all() {
    Pending pending;
    shards_.reactor().call([&] {
        for (const auto& entry : detours_) replicator_.detach(entry.first, pending.add());
    });
    pending.wait();
}

}  // namespace svc::mgmt
