// Both nodes serve: whatever may happen, at every step of a forwarded task, and then all at once by seed.
#include "tests/unit/scsi/pair_rig.h"

namespace svc::test::requests {
namespace {

enum class Mishap : uint8_t { abort, reset, logout, handover, home_survives, owner_survives, unmap, removal };
enum class Obstacle : uint8_t { none, host, adapter, disk, hold };

// Returns what it waits for.
std::function<bool()> inflict(Mishap mishap, PairRig& rig, ScsiLogin& far, ScsiLogin& near, uint64_t tag) {
    const auto done = std::make_shared<bool>();
    switch (mishap) {
        case Mishap::abort: return [&sent = far.manage(Function::abort_task, tag)] { return sent.answered; };
        case Mishap::reset: return [&sent = near.manage(Function::lun_reset)] { return sent.answered; };
        case Mishap::logout: far.close(); return [&far] { return far.closed; };
        case Mishap::handover:
            rig.hand_over(rig.one);
            return [&rig] { return rig.two.routes[1] == Route::local; };
        case Mishap::unmap: rig.two.server.unmap(1, 0, [done] { *done = true; }); break;
        case Mishap::removal:
            rig.two.server.remove_disk(1, [] {});
            rig.one.server.remove_disk(1, [done] { *done = true; });
            break;
        default:
            rig.cut();
            rig.release_all();
            rig.go_alone(mishap == Mishap::home_survives ? rig.two : rig.one);
            *done = true;
    }
    return [done] { return *done; };
}

void try_mishap(Mishap mishap, Obstacle obstacle, bool writes, uint32_t sectors, int steps) {
    PairRig rig(steps + 1);
    ScsiLogin& far = rig.login(rig.two, 'a');
    ScsiLogin& near = rig.login(rig.one, 'b');
    const std::string data = numbered(sectors);
    if (!writes) near.run(write(0, data));
    ScsiRequest request = writes ? write(0, data) : read(0, sectors);
    if (obstacle == Obstacle::host) request = stalled(request, steps / 4);
    if (obstacle == Obstacle::adapter) request = stalled_in_adapter(request);
    if (obstacle == Obstacle::disk) rig.disk().hold();
    if (obstacle == Obstacle::hold) rig.one.set_route(1, Route::hold);
    rig.stall_link();
    const ScsiCommand& command = far.send(request);
    for (int step = 0; step < steps; ++step) rig.deliver_to(step % 2 == 0 ? rig.one : rig.two);

    const std::function<bool()> over = inflict(mishap, rig, far, near, command.tag);
    for (int step = 0; step < 12 && !over(); ++step) rig.deliver_to(step % 2 == 0 ? rig.one : rig.two);
    const bool quiet = over() && mishap != Mishap::handover && mishap != Mishap::reset;
    const size_t requests = rig.disk().requests.size();
    if (quiet && mishap != Mishap::removal) CHECK(command.retired);

    if (obstacle == Obstacle::hold && mishap != Mishap::handover && mishap != Mishap::home_survives)
        rig.one.set_route(1, Route::local);
    rig.release_all();
    CHECK(over());
    CHECK(command.retired);
    if (quiet) CHECK(rig.disk().requests.size() == requests);
    if (mishap == Mishap::handover) CHECK((command.outcome == "good" || command.outcome == "6/2a06"));
    if (command.outcome != "good" || mishap == Mishap::removal) return;
    ScsiLogin& reader = rig.login(mishap == Mishap::home_survives ? rig.two : rig.one, 'b', 1);
    CHECK(((writes ? reader.send(read(0, sectors)).in : command.in) == data));
}

// Further steps would find the task where it was.
int step_count(Obstacle obstacle, uint32_t sectors) {
    if (obstacle > Obstacle::host) return 3;
    return sectors == 1 ? 4 : 8;
}

TEST_CASE("A forwarded task ends cleanly whatever happens at any step", "[pair]") {
    for (uint8_t mishap = 0; mishap <= static_cast<uint8_t>(Mishap::removal); ++mishap)
        for (uint8_t obstacle = 0; obstacle <= static_cast<uint8_t>(Obstacle::hold); ++obstacle)
            for (const bool writes : {false, true})
                for (const uint32_t sectors : {1, 130})
                    for (int steps = 0; steps < step_count(Obstacle{obstacle}, sectors); ++steps) {
                        INFO(fmt::format("mishap {}, obstacle {}, writes {}, {} sectors, {} steps", mishap,
                                         obstacle, writes, sectors, steps));
                        try_mishap(Mishap{mishap}, Obstacle{obstacle}, writes, sectors, steps);
                    }
}

// Each lane has blocks of its own and one command at a time, through any login. So a read must return the
// last write if that was good, and would show one that landed after it was said to have ended.
class Storm : PairRig {
public:
    explicit Storm(uint64_t seed) : PairRig(seed) {
        one.link.max_delay = two.link.max_delay = millisecond;
        for (int step = 0; step < 600; ++step) {
            keep_logins();
            for (size_t i = 0; i < lanes_.size(); ++i) drive(lanes_[i], i);
            if (roll(6) == 0) send_ordered();
            if (roll(3) == 0) disturb();
            shard.advance(static_cast<Nanos>(roll(500)) * microsecond);
        }
        release_all();
        shard.advance(second);
        for (const ScsiLogin& login : logins)
            CHECK(std::ranges::all_of(login.commands, &ScsiCommand::retired));
        check_order();
    }

    int reads_checked = 0;

private:
    static constexpr uint32_t lane_sectors = 300;
    static constexpr uint64_t first_ordered_sector = 4096;

    struct Lane {
        const ScsiCommand* command = nullptr;
        std::string known;
        std::string writing;
    };

    uint64_t roll(uint64_t limit) { return shard.dice.below(limit); }
    ScsiLogin& any_host() { return *hosts_[roll(hosts_.size())]; }

    void keep_logins() {
        for (size_t i = 0; i < hosts_.size(); ++i)
            if (hosts_[i] == nullptr || hosts_[i]->closed)
                hosts_[i] = &fresh_login(i % 2 == 0 ? one : two, i < 2 ? 'a' : 'b');
    }

    void drive(Lane& lane, size_t index) {
        if (lane.command != nullptr) {
            if (!lane.command->retired) return;
            const bool good = lane.command->outcome == "good";
            if (!lane.writing.empty()) {
                lane.known = good ? lane.writing : "";
            } else if (good) {
                REQUIRE((lane.command->in == lane.known));
                ++reads_checked;
            }
            lane.command = nullptr;
        }
        ScsiLogin& host = any_host();
        if (!host.is_open()) return;
        const bool writes = lane.known.empty() || roll(2) == 0;
        lane.writing =
            writes ? filled(static_cast<char>(roll(256)), roll(8) == 0 ? lane_sectors : 1 + roll(8)) : "";
        const uint64_t lba = index * lane_sectors;
        ScsiRequest request = writes ? write(lba, lane.writing) : read(lba, lane.known.size() / sector_bytes);
        if (roll(30) == 0) request = roll(2) == 0 ? stalled(request, roll(3)) : stalled_in_adapter(request);
        lane.command = &host.submit(on_lun(index % 2, request));
    }

    void send_ordered() {
        ScsiLogin& host = any_host();
        for (int i = 0; i < 3 && host.is_open(); ++i) {
            host.submit(
                with(TaskAttribute::ordered, write(first_ordered_sector + senders_.size(), filled('o'))));
            senders_.push_back(&host);
        }
    }

    void check_order() {
        std::map<const ScsiLogin*, uint64_t> last;
        for (const OrderedDisk::Request& request : disk().requests)
            if (request.sector >= first_ordered_sector)
                REQUIRE(std::exchange(last[senders_[request.sector - first_ordered_sector]], request.sector) <
                        request.sector);
    }

    void disturb() {
        ScsiLogin& host = any_host();
        PairNode& node = roll(2) == 0 ? one : two;
        const uint64_t serial = 1 + roll(2);
        const uint64_t choice = roll(40);
        if (choice < 10) return release_all();
        if (choice < 20) return node.routes[serial] == Route::local ? node.give(serial) : void();
        if (choice < 23) return disk(serial).hold();
        if (choice < 25) return node.link.set_stalled(true);
        if (choice < 27) return host.close();
        if (choice == 27) {
            cut();
            release_all();
            shard.advance(2 * millisecond);
            go_alone(node);
            return rejoin(*node.partner);
        }
        if (!host.is_open() || host.commands.empty()) return;
        const Function function = choice < 36   ? Function::abort_task
                                  : choice < 38 ? Function::abort_task_set
                                  : choice < 39 ? Function::lun_reset
                                                : Function::nexus_reset;
        host.manage(function, host.commands.back().tag, serial - 1);
    }

    std::array<ScsiLogin*, 4> hosts_{};
    std::array<Lane, 8> lanes_;
    std::vector<const ScsiLogin*> senders_;
};

TEST_CASE("No write is lost, late or out of order in a storm of aborts, handovers and lost links", "[pair]") {
    int reads = 0;
    for (uint64_t seed = 1; seed <= 10; ++seed) {
        INFO("seed " << seed + Catch::rngSeed());
        reads += Storm(seed + Catch::rngSeed()).reads_checked;
    }
    CHECK(reads > 1000);
}

TEST_CASE("A malformed message is refused or harmless", "[pair]") {
    int refused = 0;
    for (uint64_t seed = 1; seed <= 100; ++seed) {
        PairRig rig(seed);
        SeededRandom& dice = rig.shard.dice;
        ScsiLogin& far = rig.login(rig.two, 'a');
        rig.login(rig.one, 'b').run(select_caching(false));
        far.manage(Function::lun_reset);
        far.attentions();
        for (const bool stalls : {false, true})
            for (const ScsiRequest& request :
                 {read(0), read(0, 130), write(0, filled(1)), write(0, filled(1, 130))})
                far.send(stalls ? stalled(request) : request);
        rig.stall_link();
        PairNode& node = seed % 2 == 0 ? rig.one : rig.two;
        CHECK(!node.router.on_message({}));
        for (int i = 0; i < 20; ++i) {
            std::vector<std::byte> message = node.heard[dice.below(node.heard.size())];
            message[dice.below(std::min<size_t>(message.size(), 40))] =
                std::byte(dice.below(dice.one_in(2) ? 4 : 256));
            if (dice.one_in(4)) message.resize(dice.below(message.size() + 8));
            refused += !node.router.on_message(message);
            rig.shard.settle();
        }
        rig.one.tolerant = rig.two.tolerant = true;
        rig.cut();
    }
    CHECK(refused > 600);
}

}  // namespace
}  // namespace svc::test::requests
