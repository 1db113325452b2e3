// Several hosts do everything at once, in an order that a seed decides, on adapters as small as can be.
#include <catch2/catch.hpp>
#include <set>

#include "core/trace.h"
#include "tests/support/srp_rig.h"

namespace svc::test {
namespace {

using Edge = std::tuple<std::string_view, std::string_view, std::string_view>;

rdma::Adapter::Limits random_limits(uint64_t seed) {
    SeededRandom dice(seed);
    const auto up_to = [&](uint64_t limit) { return static_cast<uint32_t>(1 + dice.below(limit)); };
    return {rdma::receive_slots + up_to(dice.one_in(2) ? 8 : 1000), up_to(16), up_to(16), up_to(4)};
}

class Storm : public SrpRig {
public:
    explicit Storm(uint64_t seed) : SrpRig(seed, random_limits(seed)) {
        target.erratic = true;
        if (below(4) == 0) fabric.inline_bytes = 0;
        for (int i = 0; i < 3; ++i) add_host().log_in();
    }

    void act() {
        SrpHost& host = pick(hosts);
        SrpHost::Channel& channel =
            *std::prev(host.channels.end(), 1 + below(std::min<size_t>(host.channels.size(), 3)));
        const uint32_t choice = below(100);
        if (choice < 35)
            submit(host, channel);
        else if (choice < 60)
            channel.run(1 + below(20));
        else if (choice < 75)
            context.poll();
        else if (choice < 90)
            turn_shard();
        else if (choice < 94)
            manage(host, channel);
        else if (choice < 96)
            host.log_in({.flags = uint8_t(below(4) == 0 ? 0x80 : 0x81)});
        else if (choice < 97)
            target.release_held();
        else if (faulty_)
            injure(channel);
    }

    // Long enough for stalled and broken channels to expire. On so small an adapter one of them can hold
    // every completion slot, so they may have to do that one after another.
    void calm_down() {
        for (int round = 0; round < 10; ++round) {
            target.release_held();
            advance(30 * second);
        }
    }

    void note_edges(std::set<Edge>& seen) {
        for (const auto& [time, machine, object, edge] : shard.trace().oldest_first())
            seen.emplace(machine->name, machine->states[edge.from], machine->events[edge.event]);
    }

private:
    uint32_t below(uint64_t limit) { return static_cast<uint32_t>(shard.dice.below(limit)); }
    template <class Items>
    std::ranges::range_reference_t<Items> pick(Items& items) {
        return *std::next(items.begin(), below(items.size()));
    }

    void turn_shard() {
        shard.fake_clock.time += below(millisecond);
        shard.begin_turn();
        shard.finish_turn();
    }

    void submit(SrpHost& host, SrpHost::Channel& channel) {
        if (channel.credits() < 2) return;
        SrpIo io{.writes = below(2) == 0, .bytes = below(below(8) == 0 ? 100000 : 8193)};
        io.descriptor = static_cast<SrpIo::Descriptor>(below(io.writes && io.bytes <= 8192 ? 3 : 2));
        io.entries = 1 + below(below(30) == 0 ? 700 : 12);
        io.inline_entries = std::min(io.entries, below(13));
        if (below(8) == 0) io.wanted_bytes = below(10000);
        if (below(8) == 0) io.sense_bytes = static_cast<uint8_t>(below(97));
        io.holds = below(16) == 0;
        io.lun = below(2);
        host.submit(channel, io);
    }

    void manage(SrpHost& host, SrpHost::Channel& channel) {
        if (channel.credits() < 1 || host.pending.empty()) return;
        const auto& [victim, entry] = pick(host.pending);
        constexpr std::array functions{SrpHost::abort_task, SrpHost::abort_task, SrpHost::abort_task_set,
                                       SrpHost::lun_reset};
        host.manage(channel, pick(functions), victim, entry.io.lun);
    }

    void injure(SrpHost::Channel& channel) {
        switch (below(12)) {
            case 0: return channel.disconnect();
            case 1: return channel.break_queue_pair();
            case 2:
                return channel.send(Bytes(below(60), std::byte{0x03}));  // A logout, or too short for one.
            case 3: return target.evict_all();
            case 4: channel.refuses_posts = true; return;
            case 5: channel.never_flushes = true; return;
            case 6: channel.stalled = !channel.stalled; return;
            default: return;
        }
    }

    bool faulty_ = below(4) != 0;
};

void check_hosts(Storm& storm) {
    for (SrpHost& host : storm.hosts) {
        REQUIRE(host.corrupt_reads == 0);
        REQUIRE(host.stray_responses == 0);
        for (const SrpHost::Channel& channel : host.channels)
            if (channel.is_open() && !channel.stalled) REQUIRE(channel.credits() == channel.granted());
    }
}

TEST_CASE("Whatever hosts and adapters do, data is right, aborts are final and nothing leaks", "[property]") {
    std::set<Edge> seen;
    uint64_t verified = 0;
    for (uint64_t round = 0; round < 60; ++round) {
        const uint64_t seed = Catch::rngSeed() + round;
        CAPTURE(seed);  // Replay a failure by passing this to --rng-seed.
        Storm storm(seed);
        for (int step = 0; step < 1200; ++step) storm.act();
        storm.note_edges(seen);
        storm.calm_down();
        check_hosts(storm);
        REQUIRE(storm.target.task_count() == 0);
        REQUIRE(storm.target.corrupt_pieces == 0);
        REQUIRE(storm.fabric.counts.access_errors == 0);
        REQUIRE(storm.stops_clean());
        verified += storm.target.writes_received + storm.hosts.front().reads_verified;
    }
    CHECK(verified > 1000);

    for (const MachineInfo* machine : all_machines()) {
        for (const auto& [from, event, to] : machine->edges) {
            INFO("never taken: " << machine->name << ", " << machine->events[event] << " in "
                                 << machine->states[from]);
            CHECK(seen.contains({machine->name, machine->states[from], machine->events[event]}));
        }
    }
}

}  // namespace
}  // namespace svc::test
