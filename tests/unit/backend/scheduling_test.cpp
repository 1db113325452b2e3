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

std::unique_ptr<Flood> flood_of(Rig& rig, Mdisk& mdisk, const Pattern& pattern) {
    return std::make_unique<Flood>(rig.shard, mdisk, pattern);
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

TEST_CASE("Commands that wait for a slow disk do not drive another mdisk off their cable") {
    Rig rig;
    FakeCable& shared = rig.add_cable(50);
    FakeDisk& slow = add_fast_disk(rig);
    slow.actuators.resize(1);
    rig.connect(slow, shared);
    FakeDisk& fast = add_fast_disk(rig);
    rig.connect(fast, shared);
    rig.connect(fast, rig.add_cable(50));
    rig.start();
    Mdisk& first = rig.take(1);
    Mdisk& other = rig.take(2);
    Flood seeking(rig.shard, first, {.kib = 4});
    rig.shard.advance(second);
    Flood free(rig.shard, other, {});
    CHECK(rates(rig, {&free})[0] > 95);
}

TEST_CASE("Merging leaves a stream enough commands for both of two unequal cables") {
    Rig rig;
    FakeDisk& disk = add_fast_disk(rig);
    rig.connect(disk, rig.add_cable(80));
    rig.connect(disk, rig.add_cable(20));
    rig.start();
    Flood flood(rig.shard, rig.take(1), {.sequential = true});
    CHECK(rates(rig, {&flood})[0] > 90);
}

TEST_CASE("Adjacent requests that come one by one wait for company, at a bounded cost") {
    const auto run = [](uint32_t depth, bool merge) {
        Rig rig;
        FakeCable& cable = rig.add_cable();
        cable.delay = 2 * millisecond;
        rig.connect(add_fast_disk(rig), cable);
        rig.start();
        Mdisk& mdisk = rig.take(1);
        mdisk.tune({.merge = merge});
        Flood flood(rig.shard, mdisk,
                    {.depth = depth, .kib = 4, .sequential = true, .pace = 5 * microsecond});
        const double rate = rates(rig, {&flood})[0];
        return std::pair(rate, static_cast<double>(mdisk.status().requests) / mdisk.status().commands);
    };
    // This array charges nothing for a command and much for a round trip: the worst there is for waiting.
    const auto [rate, requests_per_command] = run(32, true);
    CHECK(requests_per_command > 4);
    CHECK(rate > 0.7 * run(32, false).first);
    CHECK(run(4, true).first > 0.99 * run(4, false).first);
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

TEST_CASE("A hundred vdisks share an mdisk by weight") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 1, {});
    rig.disks[0].seek = 30 * microsecond;
    std::vector<std::unique_ptr<Flood>> floods;
    const auto weight = [](size_t i) { return static_cast<uint16_t>(1 + i % 4); };
    for (size_t i = 0; i < 100; ++i)
        floods.push_back(flood_of(rig, mdisk, {.depth = 4, .kib = 4, .owner = 1 + i, .weight = weight(i)}));
    rig.shard.advance(second);
    const double unit = floods[0]->take_megabytes();
    for (size_t i = 1; i < 100; ++i)
        CHECK(floods[i]->take_megabytes() == Approx(unit * weight(i)).epsilon(0.1));
}

TEST_CASE("Vdisks that send one request at a time get their share and no more") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 1, {.queue_depth = 2});
    Flood deep(rig.shard, mdisk, {.depth = 8, .owner = 1});
    std::vector<std::unique_ptr<Flood>> crowd;
    for (uint64_t owner = 2; owner < 10; ++owner)
        crowd.push_back(flood_of(rig, mdisk, {.depth = 1, .owner = owner}));
    const auto rate = rates(rig, {&deep, crowd[0].get()});
    CHECK(rate[0] / rate[1] == Approx(1.25).margin(0.35));
}

TEST_CASE("The smallest weight is not starved by the largest") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 1, {});
    Flood heavy(rig.shard, mdisk, {.depth = 64, .owner = 1, .weight = 10'000});
    Flood light(rig.shard, mdisk, {.depth = 16, .owner = 2, .weight = 1});
    rig.shard.advance(10 * second);
    CHECK(light.longest_wait() < 2 * second);
    CHECK(light.take_megabytes() < heavy.take_megabytes() / 7);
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
        Flood lower(rig.shard, mdisk, {.depth = 80, .kib = 4, .sequential = true});
        Flood upper(rig.shard, mdisk,
                    {.depth = 80, .kib = 4, .sequential = true, .first = upper_half, .owner = 2});
        const auto rate = rates(rig, {&lower, &upper});
        CHECK((mdisk.status().injected > 0) == (inject != Tuning::inject_off));
        return rate[0] + rate[1];
    };
    const double without = total(Tuning::inject_off);
    CHECK(total(Tuning::inject_auto) > 1.25 * without);
    CHECK(total(4) > 1.25 * without);
}

TEST_CASE("Two streams on one actuator take long turns, by weight") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {});
    Pattern pattern{.kib = 16, .sequential = true, .sectors = 1 << 19, .weight = 1, .pace = 5 * microsecond};
    Flood light(rig.shard, mdisk, pattern);
    pattern.first += pattern.sectors;
    pattern.owner = 2;
    pattern.weight = 3;
    Flood heavy(rig.shard, mdisk, pattern);
    const auto rate = rates(rig, {&light, &heavy});
    CHECK(rate[0] + rate[1] > 0.85 * 200);
    CHECK(rate[1] / rate[0] == Approx(3).epsilon(0.1));
}

TEST_CASE("A stream whose commands are stuck does not keep its turn") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {.inject = Tuning::inject_off});
    const Pattern pattern{.depth = 8, .sequential = true, .weight = 10'000, .pace = 5 * microsecond};
    Flood stuck(rig.shard, mdisk, pattern);
    Flood other(rig.shard, mdisk, {.depth = 8, .sequential = true, .first = upper_half, .owner = 2});
    rig.shard.advance(second);
    rig.disks[0].actuators[0].busy_until += 5 * second;
    CHECK(rates(rig, {&other})[0] > 150);
}

TEST_CASE("The threshold finds what a long cable needs, and comes down again") {
    const auto injected_rate = [](Rig& rig, int32_t inject) {
        Mdisk& mdisk = start_with_drive(rig, 2, {.queue_depth = 64, .inject = inject});
        rig.cables[0].delay = 40 * millisecond;
        Flood heavy(rig.shard, mdisk, {.depth = 128, .kib = 4, .owner = 1, .weight = 1000});
        Flood light(rig.shard, mdisk, {.kib = 4, .first = upper_half, .owner = 2, .weight = 1});
        const double rate = rates(rig, {&light})[0];
        if (inject != Tuning::inject_auto) return rate;
        CHECK(mdisk.status().inject_threshold == Approx(15).margin(2));  // Ten are on the cable.
        rig.cables[0].delay = 0;
        light.stop();
        rig.shard.advance(second);
        Flood again(rig.shard, mdisk, {.kib = 4, .first = upper_half, .owner = 2, .weight = 1});
        rig.shard.advance(3 * second);
        CHECK(mdisk.status().inject_threshold <= 5);
        return rate;
    };
    Rig fixed;
    Rig tuned;
    const double whole_actuator = 4096 / 4020.0;
    CHECK(injected_rate(fixed, 4) < 0.5 * whole_actuator);
    CHECK(injected_rate(tuned, Tuning::inject_auto) > 0.95 * whole_actuator);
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
    // The second vdisk has an actuator to itself, so on the other it gets only the turns of overdue requests.
    CHECK(rate[2] > rate[0]);
    CHECK(rate[0] > 5 * rate[1]);
}

TEST_CASE("A vdisk that has had its share on one actuator is not starved on the other") {
    Rig rig;
    Mdisk& mdisk = start_with_drive(rig, 2, {});
    Flood rival(rig.shard, mdisk, {.depth = 64, .kib = 4, .owner = 1});
    Flood stream(rig.shard, mdisk, {.sequential = true, .first = upper_half, .owner = 2});
    Flood reader(rig.shard, mdisk, {.depth = 1, .kib = 4, .owner = 2});
    rig.shard.advance(10 * second);
    CHECK(reader.longest_wait() < 1500 * millisecond);
}

TEST_CASE("Every request ends in good time, whatever the loads and however the tuning changes") {
    const uint64_t seed = GENERATE(range(1, 41));
    CAPTURE(seed);
    Rig rig(seed);
    svc::test::SeededRandom dice(seed);
    Mdisk& mdisk = start_with_drive(rig, 1 + dice.below(4), {});
    rig.disks[0].seek = millisecond;
    std::array<std::unique_ptr<Flood>, 6> floods;
    for (int step = 0; step < 12; ++step) {
        const uint64_t first = first_free_sector + dice.below(7) * (disk_sectors / 8);
        floods[dice.below(floods.size())] =
            flood_of(rig, mdisk,
                     {.depth = 1U << dice.below(6),
                      .kib = 16U << dice.below(3),
                      .sequential = dice.one_in(2),
                      .first = first,
                      .sectors = disk_sectors / 16,
                      .owner = 1 + 64 * dice.below(4),
                      .weight = static_cast<uint16_t>(1 << dice.below(8)),
                      .pace = static_cast<Nanos>(dice.below(2)) * 20 * microsecond});
        mdisk.tune({.merge = !dice.one_in(4),
                    .queue_depth = 1U << dice.below(7),
                    .actuators = static_cast<uint32_t>(dice.below(max_actuators + 1)),
                    .inject = static_cast<int32_t>(dice.below(6)) - 1});
        rig.shard.advance(100 * millisecond);
        for (const auto& flood : floods) REQUIRE((!flood || flood->longest_wait() < 4 * second));
    }
    floods = {};
    CHECK(mdisk.idle());
}

}  // namespace svc::backend::test
