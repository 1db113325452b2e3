// What a vdisk may show, and a host that sends it random overlapping requests and checks the answers. Every
// sector bears its address and the number of its write; numbers rise in order of submission.
#pragma once

#include <fmt/core.h>

#include <catch2/catch.hpp>
#include <cstring>

#include "tests/unit/cache/rig.h"
#include "vdisk/allocator.h"
#include "vdisk/managed_disk.h"

namespace svc::test {

inline constexpr uint64_t extent_sectors = 2 * vdisk::mib_sectors;
inline constexpr uint64_t mdisk_sectors = 20 * vdisk::mib_sectors;
inline constexpr uint64_t vdisk_sectors =
    6 * vdisk::mib_sectors + 3;  // Larger than the cache, and not whole pages.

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

class Workload {
public:
    Workload(Model& model, Rig& rig, cache::Volume& volume) : model_(model), rig_(rig), volume_(volume) {}

    void move_hot_spot() { hot_sector_ = dice().below(vdisk_sectors); }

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

    // With nothing in flight. `wait` runs the node until its requests have ended.
    void verify(const std::function<void()>& wait) {
        const bool tolerant = std::exchange(reads_may_fail, false);
        for (uint64_t sector = 0; sector < vdisk_sectors; sector += max_io_sectors) {
            issue_read({Operation::read, sector, std::min<uint64_t>(max_io_sectors, vdisk_sectors - sector)});
            wait();
        }
        reads_may_fail = tolerant;
        model_.check_atomic_writes();
    }

    bool reads_may_fail = false;

private:
    SeededRandom& dice() { return rig_.shard.dice; }

    void issue_flush() {
        rig_.start(volume_,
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
            if (!reads_may_fail) REQUIRE(outcome.status == Status::ok);
        };
        rig_.start(volume_, request);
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
        rig_.start(volume_, request);
    }

    Model& model_;
    Rig& rig_;
    cache::Volume& volume_;
    uint64_t hot_sector_ = 0;
    uint64_t next_in_stream_ = 0;
};

}  // namespace svc::test
