// A node's storage on three shards, of which two are homes: the switchyard, a cache on a slice for each home,
// and disks on the first shard, behind bridges.
#include <cstdlib>
#include <filesystem>

#include "cache/cache.h"
#include "core/bridge.h"
#include "tests/threads/tenant.h"
#include "tests/threads/tests.h"

namespace svc::test {
namespace {

constexpr uint32_t home_count = 2;
constexpr uint32_t tenant_count = 2 * Crew::size;

struct RamDisk final : BlockDevice {
    explicit RamDisk(RunQueue& queue) : run_queue(queue) {}

    void submit(BlockIo& io) override {
        auto* const at = reinterpret_cast<std::byte*>(&bytes[io.sector * sector_bytes]);
        if (io.operation == Operation::read) io.data.copy_from(at);
        if (io.operation == Operation::write) io.data.copy_to(at);
        io.complete(run_queue, Status::ok);
    }
    uint64_t sectors() const override {
        return uint64_t{tenant_count} * Tenant::slots_per_lun * Tenant::slot_sectors;
    }
    bool online() const override { return true; }

    RunQueue& run_queue;
    std::string bytes = std::string(sectors() * sector_bytes, '\0');
};

struct NoStore final : scsi::StateStore {
    void save(uint64_t, std::vector<std::byte>, CallbackOf<bool>) override { PANIC("no tenant saves state"); }
};

struct Folder {
    Folder() { ASSERT(mkdtemp(path.data()) != nullptr); }
    ~Folder() { std::filesystem::remove_all(path); }

    std::string path = std::filesystem::temp_directory_path() / "svc-threads-XXXXXX";
};

struct Home {
    Home(Shard& shard, cache::CacheMemory& memory, uint32_t slice)
        : cache(shard, memory, slice), server(shard, cache.parameter_buffers(), store, "node1") {}

    NoStore store;
    cache::Cache cache;
    scsi::Server server;
};

// Every tenant sees disk N + 1 at LUN N, and that disk's home is N modulo 2.
class Storage {
public:
    Storage() {
        for (uint32_t home = 0; home < home_count; ++home)
            crew.reactor(home).call([&] { homes_[home].emplace(crew.shard(home), memory_, home); });
        for (uint32_t lun = 0; lun < Tenant::luns; ++lun) add_disk(lun);
        on_homes([](Home& home) {
            home.cache.examine();
            home.cache.discard_unsound();
        });
        crew.reactor(0).call([&] { memory_.end_recovery(); });
        on_homes([](Home& home) { home.cache.adopt_sound(); });

        yard.emplace(crew.mesh(), std::vector{&crew.shard(0), &crew.shard(1), &crew.shard(2)},
                     std::vector<scsi::Target*>{&homes_[0]->server, &homes_[1]->server});
        for (uint32_t tenant = 0; tenant < tenant_count; ++tenant) add_host(tenant);
    }
    ~Storage() { crew.stop(); }

    // What management and strangers do meanwhile.
    void disturb(uint32_t tenant) {
        on_homes([&](Home& home) { home.server.map_elsewhere(tenant + 1, Tenant::luns); });
        on_gates([&](scsi::Gate& gate) {
            gate.map(tenant + 1, Tenant::luns, 1);
            gate.recognize(Tenant::initiator(tenant_count), "nowhere");
            gate.unmap(tenant + 1, Tenant::luns);
        });
        on_homes([&](Home& home) { home.server.unmap_elsewhere(tenant + 1, Tenant::luns); });
        crew.reactor(0).call([&] { bridges_[tenant % bridges_.size()].refresh(); });
    }

    void drain() {
        for (uint32_t home = 0; home < home_count; ++home)
            crew.reactor(home).call_and_wait([&](Callback done) {
                homes_[home]->cache.drain([done](Status status) {
                    ASSERT(status == Status::ok);
                    done();
                });
            });
    }

    Crew crew;
    std::deque<RamDisk> disks;

private:
    void on_homes(const std::function<void(Home&)>& job) {
        for (uint32_t home = 0; home < home_count; ++home)
            crew.reactor(home).call([&] { job(*homes_[home]); });
    }

    void on_gates(const std::function<void(scsi::Gate&)>& job) {
        for (uint32_t shard = 0; shard < Crew::size; ++shard)
            crew.reactor(shard).call([&] { job(yard->gate(shard)); });
    }

    void add_disk(uint32_t lun) {
        const uint32_t home = lun % home_count;
        BlockDevice* lower = &disks.emplace_back(crew.shard(0).run_queue());
        if (home != 0) crew.reactor(0).call([&] { lower = &bridges_.emplace_back(causeway_, *lower); });
        crew.reactor(home).call([&] {
            // The last two keep nothing, so that reads cross the bridge too.
            cache::Volume& volume = homes_[home]->cache.add_volume(
                *lower, {.serial = lun + 1, .pool = 1, .cached = lun < home_count});
            homes_[home]->server.add_disk({.serial = lun + 1,
                                           .uid = {static_cast<uint8_t>(lun)},
                                           .device = &volume,
                                           .buffers = &volume.buffers()});
        });
    }

    void add_host(uint32_t tenant) {
        const scsi::HostConfig host{tenant + 1, {{scsi::Protocol::iscsi, Tenant::initiator(tenant).name}}};
        on_homes([&](Home& home) {
            home.server.set_host(host);
            for (uint32_t lun = 0; lun < Tenant::luns; ++lun) {
                if (&home == &*homes_[lun % home_count])
                    home.server.map(host.serial, lun, lun + 1);
                else
                    home.server.map_elsewhere(host.serial, lun);
            }
        });
        on_gates([&](scsi::Gate& gate) {
            gate.set_host(host);
            for (uint32_t lun = 0; lun < Tenant::luns; ++lun) gate.map(host.serial, lun, lun % home_count);
        });
    }

    Folder folder_;
    SystemRandom random_;
    cache::CacheMemory memory_{{.memory_path = folder_.path + "/memory",
                                .dump_path = folder_.path + "/dump",
                                .bytes = 2 * cache::CacheMemory::min_bytes * home_count,
                                .slices = home_count},
                               random_};
    Causeway causeway_{crew.mesh(), 1, 0};
    std::deque<Bridge> bridges_;
    std::array<std::optional<Home>, home_count> homes_;

public:
    std::optional<scsi::Switchyard> yard;
};

}  // namespace

void hosts_on_every_shard_read_what_they_wrote() {
    Storage storage;
    std::latch closed(ptrdiff_t{tenant_count} * Tenant::visits);
    std::deque<Tenant> tenants;
    for (uint32_t number = 0; number < tenant_count; ++number) {
        Tenant& tenant = tenants.emplace_back(storage.crew, *storage.yard, number, closed);
        const uint32_t shard = number % Crew::size;
        storage.crew.reactor(shard).post([&tenant, shard] { tenant.visit(shard); });
    }
    for (uint32_t round = 0; round < 2 * tenant_count; ++round) storage.disturb(round % tenant_count);
    closed.wait();
    storage.drain();
    storage.crew.stop();
    for (Tenant& tenant : tenants)
        for (uint32_t lun = 0; lun < Tenant::luns; ++lun) tenant.check_medium(lun, storage.disks[lun].bytes);
}

}  // namespace svc::test
