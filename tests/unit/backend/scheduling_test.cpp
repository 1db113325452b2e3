// The balancer, merging, weights and injection, measured on a fake clock.
#include <catch2/catch.hpp>

#include "tests/unit/backend/fake_array.h"
#include "tests/unit/backend/loads.h"

namespace svc::backend::test {
namespace {

constexpr uint64_t disk_sectors = 1 << 22;
constexpr uint64_t upper_half = disk_sectors / 2;

FakeDisk& add_fast_disk(Rig& rig) {
    FakeDisk& disk = rig.add_disk();
    disk.keeps_data = false;
    disk.sectors = disk_sectors;
    return disk;
}

Mdisk& start_with_drive(Rig& rig, size_t actuators, const Tuning& tuning) {
    FakeDisk& disk = add_fast_disk(rig);
    disk.actuators.resize(actuators);
    rig.connect(disk, rig.add_cable(10'000));
    rig.start();
    Mdisk& mdisk = rig.take(1);
    mdisk.tune(tuning);
    return mdisk;
}

// In MB/s, over two seconds, after two to settle.
std::vector<double> rates(Rig& rig, std::initializer_list<Flood*> floods) {
    rig.shard.advance(2 * second);
    for (Flood* flood : floods) flood->take_megabytes();
    rig.shard.advance(2 * second);
    std::vector<double> result;
    for (Flood* flood : floods) result.push_back(flood->take_megabytes() / 2);
    return result;
}

}  // namespace

TEST_CASE("Two unequal cables give their sum, also after they swap speeds; round-robin does not") {
    Rig rig;
    FakeDisk& disk = add_fast_disk(rig);
    rig.connect(disk, rig.add_cable(80));
    rig.connect(disk, rig.add_cable(20));
    rig.start();
    Mdisk& mdisk = rig.take(1);
    Flood flood(rig.shard, mdisk, {});
    CHECK(rates(rig, {&flood})[0] > 95);
    CHECK(mdisk.status().paths[0].share == Approx(0.8).margin(0.05));
    std::swap(rig.cables[0].bytes_per_nanosecond, rig.cables[1].bytes_per_nanosecond);
    CHECK(rates(rig, {&flood})[0] > 95);
    mdisk.tune({.balancer = Balancer::round_robin});
    CHECK(rates(rig, {&flood})[0] == Approx(40).margin(2));
}

TEST_CASE("At depth 1 a slow cable is left alone, but is noticed when it becomes the faster") {
    Rig rig;
    FakeDisk& disk = add_fast_disk(rig);
    rig.connect(disk, rig.add_cable(50));
    rig.connect(disk, rig.add_cable(5));
    rig.start();
    Flood flood(rig.shard, rig.take(1), {.depth = 1});
    CHECK(rates(rig, {&flood})[0] > 40);
    rig.cables[1].bytes_per_nanosecond = 0.2;
    CHECK(rates(rig, {&flood})[0] > 120);
}

TEST_CASE("An mdisk moves off the cable that another cannot leave") {
    Rig rig;
    FakeCable& shared = rig.add_cable(50);
    rig.connect(add_fast_disk(rig), shared);
    FakeDisk& mobile = add_fast_disk(rig);
    rig.connect(mobile, shared);
    rig.connect(mobile, rig.add_cable(50));
    rig.start();
    Mdisk& first = rig.take(1);
    Mdisk& other = rig.take(2);
    Flood tied(rig.shard, first, {});
    Flood free(rig.shard, other, {});
    const auto rate = rates(rig, {&tied, &free});
    CHECK(rate[0] + rate[1] > 97);
    CHECK(rate[0] > 45);
}

TEST_CASE("Adjacent requests become one command, unless merging is off") {
    Rig rig;
    const bool merge = GENERATE(true, false);
    Mdisk& mdisk = start_with_drive(rig, 1, {.merge = merge});
    Flood flood(rig.shard, mdisk, {.kib = 4, .sequential = true});
    rig.shard.advance(100 * millisecond);
    const double requests_per_command = static_cast<double>(mdisk.status().requests) / rig.disks[0].commands;
    CHECK((merge ? requests_per_command > 16 : requests_per_command < 1.1));
}

TEST_CASE("Vdisks share an mdisk by weight, whatever their request sizes and order") {
    Rig rig;
    const bool sequential = GENERATE(false, true);
    const size_t actuators = GENERATE(1, 2);
    Mdisk& mdisk = start_with_drive(rig, actuators, {.merge = false, .queue_depth = 8});
    Flood light(rig.shard, mdisk,
                {.sequential = sequential, .sectors = disk_sectors - 4096, .owner = 1, .weight = 1});
    Flood heavy(
        rig.shard, mdisk,
        {.kib = 128, .sequential = sequential, .sectors = disk_sectors - 4096, .owner = 2, .weight = 3});
    const auto rate = rates(rig, {&light, &heavy});
    CHECK(rate[1] / rate[0] == Approx(3).epsilon(0.1));
    CHECK(rig.disks[0].most_in_flight == 8);
}

TEST_CASE("A flood on one actuator does not slow a reader on the other") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {});
    const Pattern flooding{.depth = 128, .kib = 4};
    const Pattern reading{.depth = 1, .kib = 4, .first = upper_half};
    const auto alone = [&](const Pattern& pattern) {
        Flood flood(rig.shard, mdisk, pattern);
        return rates(rig, {&flood})[0];
    };
    const double flood_alone = alone(flooding);
    const double reader_alone = alone(reading);
    Flood flood(rig.shard, mdisk, flooding);
    Flood reader(rig.shard, mdisk, reading);
    const auto rate = rates(rig, {&flood, &reader});
    CHECK(rate[0] > 0.95 * flood_alone);
    CHECK(rate[1] > 0.95 * reader_alone);
    CHECK(mdisk.status().inject_threshold <= 2);
    CHECK(rig.disks[0].most_in_flight == 32);
}

TEST_CASE("Injection keeps both actuators busy under two sequential streams") {
    const auto total = [](int32_t inject) {
        Rig rig;
        Mdisk& mdisk = start_with_drive(rig, 2, {.merge = false, .inject = inject});
        Flood lower(rig.shard, mdisk, {.depth = 80, .kib = 128, .sequential = true});
        Flood upper(rig.shard, mdisk,
                    {.depth = 80, .kib = 128, .sequential = true, .first = upper_half, .owner = 2});
        const auto rate = rates(rig, {&lower, &upper});
        CHECK((mdisk.status().injected > 0) == (inject != Tuning::inject_off));
        return rate[0] + rate[1];
    };
    const double without = total(Tuning::inject_off);
    CHECK(total(Tuning::inject_auto) > 1.25 * without);
    CHECK(total(4) > 1.25 * without);
}

TEST_CASE("The threshold rises again when an actuator would otherwise run dry") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {});
    Flood flood(rig.shard, mdisk, {.depth = 128, .owner = 1, .weight = 1000});
    {
        Flood reader(rig.shard, mdisk, {.depth = 1, .first = upper_half, .owner = 2, .weight = 1});
        rig.shard.advance(2 * second);
        REQUIRE(mdisk.status().inject_threshold <= 2);
    }
    Flood light(rig.shard, mdisk, {.first = upper_half, .owner = 2, .weight = 1});
    const auto rate = rates(rig, {&flood, &light});
    CHECK(mdisk.status().inject_threshold >= 3);
    CHECK(rate[1] > 0.95 * rate[0]);
}

TEST_CASE("Injected work is charged to its vdisk") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {.queue_depth = 8});
    Flood rival(rig.shard, mdisk, {.owner = 1});
    Flood shared(rig.shard, mdisk, {.owner = 2});
    Flood injected(rig.shard, mdisk, {.first = upper_half, .owner = 2});
    const auto rate = rates(rig, {&rival, &shared, &injected});
    CHECK(rate[0] == Approx(rate[1] + rate[2]).epsilon(0.15));
}

}  // namespace svc::backend::test
