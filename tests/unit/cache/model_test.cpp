// The cache, over a real vdisk, against a model: random overlapping requests, back-end faults, kills, dumps
// and power cuts. Every sector bears its address and the number of its write; numbers rise in order of
// submission.
#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cstring>

#include "tests/unit/cache/rig.h"
#include "vdisk/allocator.h"
#include "vdisk/managed_disk.h"

namespace svc::test {
namespace {

constexpr uint64_t extent_sectors = 2 * vdisk::mib_sectors;
constexpr uint64_t mdisk_sectors = 20 * vdisk::mib_sectors;
constexpr uint64_t vdisk_sectors = 6 * vdisk::mib_sectors + 3;  // Larger than the cache, and not whole pages.

struct Stamp {
    uint64_t sector;
    uint64_t write;
};

class Model {
public:
    using Floors = std::vector<uint64_t>;

    uint64_t begin_change(Rig::Request& request) {
        const uint64_t number = ++last_;
        for (uint64_t i = 0; i < request.sectors; ++i) {
            const Stamp stamp{request.sector + i, number};
            if (request.operation == Operation::unmap)
                unmapped_[stamp.sector] = number;
            else
                std::memcpy(&request.data[i * sector_bytes], &stamp, sizeof stamp);
        }
        if (request.operation == Operation::write_atomic)
            atomic_.push_back({request.sector, request.sectors, number});
        return number;
    }

    void acknowledge(uint64_t sector, uint64_t sectors, uint64_t number, bool stable) {
        for (uint64_t at = sector; at < sector + sectors; ++at) {
            visible_[at] = std::max(visible_[at], number);
            if (stable) stable_[at] = std::max(stable_[at], number);
        }
    }

    Floors floors(uint64_t sector, uint64_t sectors) const {
        return {&visible_[sector], &visible_[sector] + sectors};
    }
    void flushed(const Floors& floors) {
        for (uint64_t at = 0; at < vdisk_sectors; ++at) stable_[at] = std::max(stable_[at], floors[at]);
    }
    void lose_cache() { visible_ = stable_; }

    void check_read(uint64_t sector, const Floors& floors, const Bytes& data) {
        for (uint64_t i = 0; i < floors.size(); ++i) {
            Stamp seen{};
            std::memcpy(&seen, &data[i * sector_bytes], sizeof seen);
            const uint64_t at = sector + i;
            const bool zeros = seen.write == 0 && seen.sector == 0;
            if (zeros ? unmapped_[at] < floors[i]
                      : seen.sector != at || seen.write < floors[i] || seen.write > last_)
                FAIL(fmt::format("sector {} shows write {} to sector {}; the oldest allowed is {}", at,
                                 seen.write, seen.sector, floors[i]));
            visible_[at] = std::max(visible_[at], seen.write);
            shown_[at] = seen.write;
        }
    }

    // After the whole vdisk has been read with nothing in flight.
    void check_atomic_writes() {
        for (const auto& [sector, sectors, number] : std::exchange(atomic_, {})) {
            bool some_new = false;
            bool some_old = false;
            for (uint64_t at = sector; at < sector + sectors; ++at) {
                some_new |= shown_[at] == number;
                some_old |= shown_[at] < number && unmapped_[at] < number;
            }
            if (some_new && some_old)
                FAIL(fmt::format("atomic write {} at sector {} is torn", number, sector));
        }
    }

private:
    uint64_t last_ = 0;
    Floors visible_ = Floors(vdisk_sectors);  // The oldest write that a read may show.
    Floors stable_ = Floors(vdisk_sectors);   // The same, after losing the cache.
    Floors unmapped_ = Floors(vdisk_sectors);
    Floors shown_ = Floors(vdisk_sectors);
    std::vector<std::array<uint64_t, 3>> atomic_;
};

struct Site {
    Site() {
        vdisk::Allocator allocator(extent_sectors);
        for (uint64_t serial = 0; serial < media.size(); ++serial) {
            media[serial] = std::make_shared<Medium>();
            media[serial]->background = std::byte{0xee};  // An earlier owner's data.
            allocator.add_mdisk(serial, layout);
        }
        placement = allocator.plan({.stamp = 77}, vdisk_sectors);
    }

    CacheFiles files;
    Model model;
    vdisk::MdiskLayout layout = vdisk::MdiskLayout::plan(mdisk_sectors, extent_sectors);
    std::array<std::shared_ptr<Medium>, 2> media;
    vdisk::Placement placement;
};

class Run {
public:
    Run(Site& site, uint64_t seed)
        : model_(site.model), rig_(site.files, seed), group_(rig_.shard, extent_sectors) {
        for (const auto& medium : site.media) {
            MemoryDisk& mdisk = mdisks_.emplace_back(rig_.shard, mdisk_sectors, medium);
            mdisk.max_latency = 3 * millisecond;
            mdisk.fault = [this](const BlockIo&) {
                if (fault_odds_ == 0 || !dice().one_in(fault_odds_)) return Status::ok;
                return dice().one_in(2) ? Status::failed : Status::offline;
            };
            group_.add_mdisk(mdisks_.size() - 1, mdisk, site.layout);
        }
        disk_ = std::make_unique<vdisk::ManagedDisk>(group_, 1, site.placement);
        volume_ = &rig_.cache.add_volume(disk_->device(), {.serial = 1});
        REQUIRE(rig_.recover().empty());
    }

    SeededRandom& dice() { return rig_.shard.dice; }

    void work(uint64_t steps, bool switch_modes) {
        fault_odds_ = dice().one_in(2) ? 0 : 10 + dice().below(100);
        ever_faulty_ |= fault_odds_ != 0;
        hot_sector_ = dice().below(vdisk_sectors);
        for (uint64_t step = 0; step < steps; ++step) {
            if (rig_.commands.size() < 24) issue();
            if (switch_modes && dice().one_in(100)) switch_mode();
            if (dice().one_in(3)) rig_.shard.advance(dice().one_in(100) ? 2 * second : 500 * microsecond);
        }
    }

    // Management's requests own themselves, so one that is cut off would leak.
    void finish_switching() {
        REQUIRE(rig_.shard.run_until([this] { return switches_ == 0; }));
    }

    void verify() {
        fault_odds_ = 0;
        REQUIRE(rig_.shard.run_until([this] { return rig_.commands.empty(); }));
        for (uint64_t sector = 0; sector < vdisk_sectors; sector += max_io_sectors) {
            const uint64_t sectors = std::min<uint64_t>(max_io_sectors, vdisk_sectors - sector);
            const Model::Floors floors = model_.floors(sector, sectors);
            const Bytes data = rig_.read(*volume_, sector, sectors);
            REQUIRE(data.size() == sectors * sector_bytes);
            model_.check_read(sector, floors, data);
        }
        model_.check_atomic_writes();
    }

    void come_to_rest() {
        verify();
        REQUIRE(rig_.shard.run_until([this] { return rig_.cache.busy_pages() == 0; }));
        REQUIRE(rig_.cache.dirty_pages() == 0);
        model_.flushed(model_.floors(0, vdisk_sectors));
        // Every credit is back: the largest leases are granted at once.
        for (const auto purpose : {PageLease::Purpose::read, PageLease::Purpose::write}) {
            std::list<PageLease> leases;
            while (volume_->buffers().acquire(leases.emplace_back(), purpose, 0, page_bytes, [] {})) {
            }
            CHECK(leases.size() - 1 == (purpose == PageLease::Purpose::read ? 257 : 510));
            for (; !leases.empty(); leases.pop_back()) volume_->buffers().release(leases.back());
        }
    }

    void crash() {
        for (MemoryDisk& mdisk : mdisks_) mdisk.lose_power();
        switch (dice().below(3)) {
            case 0: return;
            case 1: rig_.memory.dump(); break;
            default: model_.lose_cache();
        }
        rig_.memory.remove();
    }

private:
    void switch_mode() {
        ++switches_;
        volume_->set_cached(!volume_->has_write_cache() || dice().one_in(2), [this](Status) { --switches_; });
    }

    void issue() {
        constexpr std::array choices{
            Operation::read,  Operation::read,  Operation::read,  Operation::read,  Operation::write,
            Operation::write, Operation::write, Operation::write, Operation::write, Operation::write,
            Operation::write, Operation::write, Operation::unmap, Operation::flush, Operation::write_atomic};
        Rig::Request request{.operation = choices[dice().below(choices.size())], .fua = dice().one_in(8)};
        if (request.operation == Operation::flush) return issue_flush();
        const uint64_t most = request.operation == Operation::write_atomic ? 256
                              : dice().one_in(8)                           ? max_io_sectors
                                                                           : 20;
        request.sector = dice().one_in(3) ? dice().below(vdisk_sectors)
                                          : (hot_sector_ + dice().below(100)) % vdisk_sectors;
        if (dice().one_in(4)) request.sector = next_in_stream_ % vdisk_sectors;
        request.sectors = std::min(1 + dice().below(most), vdisk_sectors - request.sector);
        next_in_stream_ = request.sector + request.sectors;
        if (request.operation == Operation::read) return issue_read(request);
        issue_change(request);
    }

    void issue_flush() {
        rig_.start(*volume_,
                   {.operation = Operation::flush,
                    .done = [this, floors = model_.floors(0, vdisk_sectors)](const Rig::Outcome& outcome) {
                        if (outcome.status == Status::ok) model_.flushed(floors);
                    }});
    }

    void issue_read(Rig::Request request) {
        request.done = [this, sector = request.sector,
                        floors =
                            model_.floors(request.sector, request.sectors)](const Rig::Outcome& outcome) {
            if (outcome.status == Status::ok) model_.check_read(sector, floors, outcome.data);
            if (!ever_faulty_) REQUIRE(outcome.status == Status::ok);
        };
        rig_.start(*volume_, request);
    }

    void issue_change(Rig::Request request) {
        const auto number = std::make_shared<uint64_t>();
        const bool stable = request.fua || request.operation != Operation::write;
        if (request.operation != Operation::unmap) request.data = filled(request.sectors, 0);
        request.submitting = [this, number](Rig::Request& submitted) {
            *number = model_.begin_change(submitted);
        };
        request.done = [this, number, stable, sector = request.sector](const Rig::Outcome& outcome) {
            if (outcome.status == Status::ok) model_.acknowledge(sector, outcome.sectors, *number, stable);
        };
        rig_.start(*volume_, request);
    }

    Model& model_;
    Rig rig_;
    std::list<MemoryDisk> mdisks_;
    vdisk::MdiskGroup group_;
    std::unique_ptr<vdisk::ManagedDisk> disk_;
    cache::Volume* volume_ = nullptr;
    uint64_t fault_odds_ = 0;
    bool ever_faulty_ = false;
    int switches_ = 0;
    uint64_t hot_sector_ = 0;
    uint64_t next_in_stream_ = 0;
};

TEST_CASE("No acknowledged write is lost or stale, whatever the order of requests, faults and crashes",
          "[cache][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 12U));
    CAPTURE(seed);  // Replay a failure by passing this to --rng-seed.
    Site site;
    for (uint64_t life = 0; life < 8; ++life) {
        Run run(site, seed * 100 + life);
        if (run.dice().one_in(2)) run.verify();
        run.work(run.dice().below(300), true);
        run.finish_switching();
        if (run.dice().one_in(4)) run.come_to_rest();
        run.work(run.dice().below(200), false);
        run.crash();
    }
    Run(site, seed).come_to_rest();
}

}  // namespace
}  // namespace svc::test
