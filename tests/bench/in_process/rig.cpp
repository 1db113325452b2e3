#include "tests/bench/in_process/rig.h"

#include <fmt/core.h>

#include "tests/bench/in_process/srp_initiator.h"

namespace svc::bench {
namespace {

cache::CacheMemory::Options memory_options(Random& random, uint64_t bytes, uint32_t slices) {
    const std::string name = fmt::format("/dev/shm/svcnode-in-process-{:016x}", random.next());
    return {.memory_path = name, .dump_path = name + ".dump", .bytes = bytes, .slices = slices};
}

}  // namespace

Rig::Core::Core(Clock& clock, Surroundings& around, cache::CacheMemory& memory, uint32_t number,
                std::unique_ptr<StandIn> stand_in)
    : shard(clock, around.random, around),
      cache(shard, memory, number),
      scsi(shard, cache.parameter_buffers(), around, "node"),
      fabric(*stand_in),
      adapters(shard, std::move(stand_in), memory.pages()) {
    reactor.add_poller(adapters);
}

Rig::Rig(Clock& clock, uint32_t shards, uint64_t cache_bytes)
    : memory_(memory_options(around_.random, cache_bytes, shards), around_.random) {
    memory_.remove();  // The mapping stays, and no crash can leave the file behind.
    std::vector<Reactor*> reactors;
    std::vector<Shard*> all_shards;
    std::vector<scsi::Target*> homes;
    for (uint32_t i = 0; i < shards; ++i) {
        Core& added = cores_.emplace_back(clock, around_, memory_, i);
        reactors.push_back(&added.reactor);
        all_shards.push_back(&added.shard);
        homes.push_back(&added.scsi);
    }
    if (shards > 1) switchyard_.emplace(mesh_.emplace(reactors), all_shards, homes);
    for (uint32_t i = 0; i < shards; ++i) {
        if (mesh_) causeways_.emplace_back(*mesh_, i, 0);
        srp_.emplace_back(cores_[i].adapters, target(i))
            .listen({rdma::Address::parse("192.0.2.1", SrpInitiator::target_port), SrpInitiator::id_ext,
                     SrpInitiator::ioc_guid, 3});
    }
}

scsi::Target& Rig::target(uint32_t number) {
    if (switchyard_) return switchyard_->gate(number);
    return core(number).scsi;
}

cache::Volume& Rig::add_disk(BlockDevice& lower) {
    const uint32_t home = home_of(disks_);
    const uint64_t serial = ++disks_;
    BlockDevice& reached = home == 0 ? lower : bridges_.emplace_back(causeways_[home], lower);
    cache::Volume& volume = cores_[home].cache.add_volume(reached, {.serial = serial, .pool = 1});
    cores_[home].scsi.add_disk({.serial = serial,
                                .uid = {0x60, static_cast<uint8_t>(serial)},
                                .device = &volume,
                                .buffers = &volume.buffers()});
    return volume;
}

void Rig::add_host(const scsi::HostPort& port) {
    const scsi::HostConfig host{++hosts_, {port}};
    for (uint32_t i = 0; i < cores_.size(); ++i) {
        scsi::Server& server = cores_[i].scsi;
        server.set_host(host);
        if (switchyard_) switchyard_->gate(i).set_host(host);
        for (uint32_t lun = 0; lun < disks_; ++lun) {
            home_of(lun) == i ? server.map(host.serial, lun, lun + 1)
                              : server.map_elsewhere(host.serial, lun);
            if (switchyard_) switchyard_->gate(i).map(host.serial, lun, home_of(lun));
        }
    }
}

void Rig::turn_until(const std::function<bool()>& condition) {
    const SystemClock clock;
    for (const Nanos deadline = clock.now() + 300 * second; !condition();) {
        if (clock.now() > deadline) PANIC("the node is stuck");
        for (Core& each : cores_) each.reactor.turn();
    }
}

void Rig::drain() {
    size_t pending = cores_.size();
    for (Core& each : cores_) {
        each.cache.drain([&pending](Status status) {
            ASSERT(status == Status::ok);
            --pending;
        });
    }
    turn_until([&pending] { return pending == 0; });
}

void Rig::stop() {
    size_t running = srp_.size();
    for (srp::Server& server : srp_) server.stop([&running] { --running; });
    turn_until([&running] { return running == 0; });
}

}  // namespace svc::bench
