// Several nodes on one fake disk: the lease, fencing, and following each other's changes.
#include <catch2/catch.hpp>

#include "core/error.h"
#include "drivers/backend/events.h"
#include "tests/unit/backend/fake_array.h"
#include "tests/unit/backend/loads.h"

namespace svc::backend::test {
namespace {

using Catch::Contains;

constexpr uint64_t system_id = 7;

enum class Array : uint8_t { standard, tgt, silent_without_abort, silent_without_reservations };

struct Cluster {
    // A node's hardware, and its current process.
    struct Node {
        Node(Cluster& whole, uint32_t place) : cluster(whole), number(place) {
            for (const char* side : {"left", "right"})
                ports.push_back({side + std::to_string(number), &cables.emplace_back(), &cluster.disk});
            for (FakeCable& cable : cables) cable.bytes_per_nanosecond = 0.01;
        }

        // Returns before the scan has ended.
        void start() {
            lease.set(Lease::forever);
            adapter.crashed = false;
            registry.emplace(cluster.shard, system_id, id(), cluster.timeouts, adapter.sources(), &lease);
            if (cluster.record.serial != 0) registry->add(cluster.record);
            found.reset();
            deliver(registry->rescan(), found, thrown);
        }

        void stop() {
            if (registry) ASSERT(run_on(cluster.shard, registry->stop()));
            registry.reset();
            load.reset();
        }

        void crash() {
            auto& said = cluster.shard.recorded.entries;
            const auto before = std::ssize(said);
            adapter.crash();
            mdisk().multipath.shut_down();
            stop();
            const auto last_words = [this](const auto& event) {
                return std::ranges::any_of(ports, [&](const FakePort& port) {
                    return event.detail.starts_with("path " + port.name);
                });
            };
            said.erase(std::remove_if(said.begin() + before, said.end(), last_words), said.end());
        }

        void start_load() {
            load.emplace(mdisk(), cluster.shard.dice.next(), 4, 512, first_free_sector + 512 * number);
            load->expect_anything();
        }

        uint64_t id() const { return system_id + number; }
        Mdisk& mdisk() const { return registry->mdisk(1); }
        std::vector<MdiskRecord> rescan() { return run_on(cluster.shard, registry->rescan()); }
        void lapse() { lease.set(cluster.shard.now()); }

        bool is_whole() const {
            return found && mdisk().multipath.ready() && mdisk().multipath.routes().size() == 2 &&
                   std::ranges::all_of(mdisk().multipath.routes(),
                                       [](Route* route) { return route->in(Route::State::active); });
        }

        Cluster& cluster;
        const uint32_t number;
        std::deque<FakeCable> cables;
        std::deque<FakePort> ports;
        FakeAdapter adapter{cluster.shard, cluster.shard.dice, ports, cluster.timeouts};
        Lease lease{cluster.shard};
        std::optional<Registry> registry;
        std::optional<std::vector<MdiskRecord>> found;
        std::exception_ptr thrown;
        std::optional<VerifiedLoad> load;
    };

    // Node 1 takes the disk, and then the others start.
    Cluster(uint32_t count, Array array, MdiskMode mode = MdiskMode::managed, uint64_t seed = 1)
        : shard(seed) {
        disk.has_preempt_and_abort = array == Array::standard;
        disk.has_reservations = array != Array::silent_without_reservations;
        disk.aborts_silently = array != Array::tgt;
        disk.has_late_writes = true;
        disk.limits.zero_sectors = 64;
        for (uint32_t number = 1; number <= count; ++number) nodes.emplace_back(*this, number);
        Node& first = nodes[0];
        first.start();
        REQUIRE(shard.run_until([&] { return first.found.has_value(); }));
        record = first.found->at(0);
        record.serial = 1;
        first.registry->add(record);
        if (mode != MdiskMode::unmanaged) take(first, mode);
        for (uint32_t i = 1; i < count; ++i) nodes[i].start();
        REQUIRE(all_whole_within(100 * millisecond));
    }

    ~Cluster() {
        for (Node& node : nodes) node.stop();
    }

    void take(Node& node, MdiskMode mode) { record = run_on(shard, node.registry->take(1, mode, 16 << 20)); }

    bool all_whole_within(Nanos limit) {
        const auto whole = [](const Node& node) { return !node.registry || node.is_whole(); };
        return shard.run_until([&] { return std::ranges::all_of(nodes, whole); }, limit);
    }

    bool all_progress_within(Nanos limit) {
        std::vector<std::pair<const VerifiedLoad*, uint64_t>> goals;
        for (const Node& node : nodes)
            if (node.load) goals.emplace_back(&*node.load, node.load->completed + 20);
        const auto met = [](const auto& goal) { return goal.first->completed >= goal.second; };
        return shard.run_until([&] { return std::ranges::all_of(goals, met); }, limit);
    }

    void check_loads() const {
        for (const Node& node : nodes)
            if (node.load) CHECK((node.load->errors == 0 && node.load->wrong_sectors == 0));
    }

    void land_late_writes() {
        disk.land_orphans();
        for (Node& node : nodes)
            for (FakeCable& cable : node.cables) cable.mend();
    }

    uint8_t first_byte() const { return static_cast<uint8_t>(disk.medium.read(first_free_sector)[0]); }

    TestShard shard;
    Timeouts timeouts;
    FakeDisk disk{"naa.1"};
    MdiskRecord record;
    std::deque<Node> nodes;
};

}  // namespace

TEST_CASE("No two nodes of a system have the same keys, whatever its id") {
    // Tags are a CRC, so only the bits in which two ids differ count. Those depend on the last three bits of
    // the system's id, and on how far a carry runs.
    for (int carry = 3; carry <= 64; ++carry) {
        for (uint64_t back = 1; back <= 16; ++back) {
            const uint64_t id = (carry < 64 ? uint64_t{1} << carry : 0) - back;
            std::set<uint64_t> keys;
            for (uint32_t node = 1; node <= max_nodes; ++node)
                keys.insert(Keys(id, id + node, true).make(1, 0));
            REQUIRE(keys.size() == max_nodes);
        }
    }
    CHECK(Keys(7, 12, true).maker(Keys(7, 8, false).make(3, 99), 3) ==
          1);  // Its keys from before it had a partner.
    CHECK_THROWS_WITH(Keys(7, 16, true), Contains("not a node"));
}

TEST_CASE("Without the lease nothing changes on the disk, and nothing fails however long that lasts") {
    Cluster cluster(1, Array::tgt);
    Cluster::Node& node = cluster.nodes[0];
    node.start_load();
    REQUIRE(cluster.all_progress_within(second));
    node.lapse();
    const int also = GENERATE(0, 1, 2);
    if (also == 1) node.registry->fence(system_id + 2);
    if (also == 2) {
        cluster.disk.keys = {{1, Keys(system_id, system_id + 2, true).make(1, 1)}};
        for (FakePort& port : node.ports) port.attention = true;
    }
    cluster.shard.advance(100 * millisecond);
    const auto state = [&] {
        return std::tuple(cluster.disk.keys, cluster.disk.resets, cluster.disk.medium.written);
    };
    const auto before = state();
    CHECK(cluster.disk.resets == 0);
    cluster.shard.advance(200 * second);
    CHECK((state() == before));
    node.lease.set(Lease::forever);
    CHECK(cluster.all_progress_within(50 * millisecond));
    cluster.check_loads();
    CHECK_FALSE(cluster.shard.recorded.is_raised(events::path_changed));
}

TEST_CASE("Neither stopping nor management waits for a lease that never returns") {
    Cluster cluster(1, Array::tgt, MdiskMode::unmanaged);
    Cluster::Node& node = cluster.nodes[0];
    // At each step of taking the disk.
    node.lease.set(cluster.shard.now() + GENERATE(range(0, 12)) * 150 * microsecond);
    try {
        cluster.take(node, MdiskMode::managed);
        node.start_load();
        node.registry->fence(system_id + 2);
    } catch (const Error&) {
        CHECK(cluster.disk.medium.written.empty());
    }
    const Nanos start = cluster.shard.now();
    node.stop();
    CHECK(cluster.shard.now() - start < 2 * second);
}

TEST_CASE("Nothing that a fenced node sent lands on newer data, whether it is dead or wakes up") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 6U));
    const Array array = GENERATE(Array::standard, Array::tgt, Array::silent_without_abort);
    const bool dies = GENERATE(false, true);
    CAPTURE(seed, array, dies);
    Cluster cluster(3, array, MdiskMode::managed, seed);
    Cluster::Node& old = cluster.nodes[0];
    Cluster::Node& heir = cluster.nodes[1];
    if (!dies)
        for (FakeCable& cable : old.cables) cable.state = FakeCable::State::stalled;
    std::deque<Request> stale;
    for (int i = 0; i < 4; ++i) stale.emplace_back(old.mdisk(), Operation::write, first_free_sector, 1);
    cluster.shard.settle();
    old.lapse();
    if (dies) old.crash();
    if (cluster.shard.dice.one_in(2)) {  // On tgt this takes the old node's keys in passing.
        cluster.nodes[2].cables[0].cut();
        cluster.shard.advance(20 * millisecond);
    }

    const Nanos start = cluster.shard.now();
    const uint32_t flushes = cluster.disk.flushes;
    heir.registry->fence(old.id());
    CHECK(heir.registry->unsettled() == std::vector<uint64_t>{1});
    REQUIRE(Request(heir.mdisk(), Operation::write, first_free_sector, 2).wait(cluster.shard) == Status::ok);
    CHECK(cluster.shard.now() - start < 20 * millisecond);
    CHECK((heir.registry->settled(1) && cluster.disk.flushes > flushes));
    cluster.land_late_writes();
    cluster.shard.advance(100 * second);
    cluster.land_late_writes();
    CHECK(cluster.first_byte() == 2);
    if (array == Array::standard) CHECK(cluster.disk.resets == 0);
    old.stop();
}

TEST_CASE("A fence holds up only the mdisk that is dead, and reaches those that are added later") {
    Cluster cluster(2, Array::standard);
    Cluster::Node& old = cluster.nodes[0];
    Cluster::Node& heir = cluster.nodes[1];
    old.crash();
    heir.registry->add({.serial = 2, .identity = "naa.absent", .mode = MdiskMode::image, .sectors = 8});
    heir.registry->remove(1);
    const bool by_serial = GENERATE(false, true);
    by_serial ? heir.registry->fence(old.id(), {1, 2}) : heir.registry->fence(old.id());
    heir.registry->add(cluster.record);
    REQUIRE(cluster.all_whole_within(50 * millisecond));
    CHECK(cluster.disk.keys.size() == 2);
    CHECK(heir.registry->unsettled() == std::vector<uint64_t>{2});
}

TEST_CASE("Nodes start, die, lose paths and fence, and the others see no error and fail no path") {
    const uint64_t seed = Catch::rngSeed();
    const Array array = GENERATE(Array::standard, Array::tgt);
    const MdiskMode mode = GENERATE(MdiskMode::managed, MdiskMode::image);
    CAPTURE(seed, array, mode);
    Cluster cluster(max_nodes, array, mode, seed);
    auto& dice = cluster.shard.dice;
    for (Cluster::Node& node : cluster.nodes) node.start_load();
    for (int round = 0; round < 8; ++round) {
        std::vector<Cluster::Node*> down;
        for (Cluster::Node& node : cluster.nodes)
            if (round == 0 || dice.one_in(3)) down.push_back(&node);
        for (Cluster::Node* node : down) node->crash();
        for (Cluster::Node* node : down) {
            Cluster::Node& partner = cluster.nodes[(node->number - 1) ^ 1];
            if (partner.registry) partner.registry->fence(node->id());
            node->start();
            cluster.shard.advance(static_cast<Nanos>(dice.below(2) * dice.below(millisecond)));
        }
        // A late fence may end, without a word, the first read of a node that is back already.
        REQUIRE(cluster.all_whole_within((array == Array::tgt ? 50 : 200) * millisecond));
        for (Cluster::Node* node : down) node->start_load();
        REQUIRE(cluster.all_progress_within(100 * millisecond));
        cluster.land_late_writes();
        cluster.check_loads();
    }
    CHECK_FALSE(cluster.shard.recorded.is_raised(events::path_changed));
    for (Cluster::Node& node : cluster.nodes) node.cables[dice.below(2)].cut();
    CHECK(cluster.all_progress_within(100 * millisecond));
    cluster.check_loads();
    if (array == Array::standard) CHECK(cluster.disk.resets == 0);
}

TEST_CASE(
    "A node whose commands another's fence has ended without a word sends them again, and resets nothing") {
    const Array array =
        GENERATE(Array::standard, Array::silent_without_abort, Array::silent_without_reservations);
    Cluster cluster(2, array);
    Cluster::Node& busy = cluster.nodes[0];
    for (FakeCable& cable : busy.cables) cable.delay = 10 * millisecond;
    busy.start_load();
    REQUIRE(cluster.all_progress_within(second));
    const uint32_t resets = cluster.disk.resets;
    cluster.nodes[1].registry->fence(busy.id(), {1, 99});
    CHECK(cluster.all_progress_within(400 * millisecond));
    cluster.shard.advance(second);
    CHECK(cluster.disk.resets - resets == (array == Array::standard ? 0 : 1));
    CHECK_FALSE(cluster.shard.recorded.is_raised(events::path_changed));
    cluster.check_loads();
}

TEST_CASE("A path that returns is not taken for a twin's when another node has taken our keys; a twin's is") {
    Cluster cluster(2, Array::tgt);
    Cluster::Node& node = cluster.nodes[0];
    FakeDisk twin = cluster.disk;
    const bool to_twin = GENERATE(false, true);
    node.cables[1].cut();
    cluster.shard.advance(10 * millisecond);
    cluster.nodes[1].registry->fence(node.id());
    cluster.shard.advance(10 * millisecond);
    REQUIRE(cluster.disk.keys.size() == 2);
    cluster.disk.preempted.clear();  // As when the kernel keeps the attention to itself.
    twin.keys = {{1, Keys(system_id, system_id + 2, true).make(1, 1)}};
    if (to_twin) node.ports[1].disk = &twin;
    node.cables[1].mend();
    node.rescan();
    CHECK(node.mdisk().status().active_paths == (to_twin ? 1 : 2));
    CHECK(twin.keys.size() == 1);
    node.stop();
}

TEST_CASE("Nodes follow the one that takes or releases a disk, and never report it as new") {
    const MdiskMode mode = GENERATE(MdiskMode::managed, MdiskMode::image);
    Cluster cluster(2, GENERATE(Array::standard, Array::tgt), MdiskMode::unmanaged);
    const Nanos lag = GENERATE(Nanos{0}, 5 * second);
    Cluster::Node& leader = cluster.nodes[0];
    Cluster::Node& other = cluster.nodes[1];
    cluster.take(leader, mode);
    cluster.shard.advance(lag);
    CHECK(other.rescan().empty());
    other.registry->update(cluster.record);
    const Nanos start = cluster.shard.now();
    CHECK(Request(other.mdisk(), Operation::write, first_free_sector).wait(cluster.shard) == Status::ok);
    CHECK(cluster.shard.now() - start < 10 * millisecond);

    cluster.record = run_on(cluster.shard, leader.registry->release(1));
    cluster.shard.advance(lag);
    if (lag > 0) CHECK(other.rescan().empty());
    other.registry->update(cluster.record);
    CHECK(cluster.all_whole_within(50 * millisecond));
    CHECK((cluster.disk.keys.empty() && !cluster.disk.reserved && cluster.disk.resets == 0));
    CHECK(Request(other.mdisk(), Operation::write, first_free_sector).wait(cluster.shard) == Status::failed);
    CHECK(other.rescan().empty());
    CHECK_FALSE(cluster.shard.recorded.is_raised(events::path_down));
}

TEST_CASE("A write that was still queued when its disk was released never reaches it") {
    Cluster cluster(2, GENERATE(Array::standard, Array::silent_without_reservations));
    Cluster::Node& other = cluster.nodes[1];
    const uint8_t before = cluster.first_byte();
    cluster.record = run_on(cluster.shard, cluster.nodes[0].registry->release(1));
    Request queued(other.mdisk(), Operation::write, first_free_sector);
    other.registry->update(cluster.record);
    CHECK(queued.wait(cluster.shard) == Status::offline);
    CHECK(cluster.first_byte() == before);
}

TEST_CASE("A labelled disk that a node has not heard of is not new, unless the news never comes") {
    Cluster cluster(2, Array::tgt);
    Cluster::Node& late = cluster.nodes[1];
    late.stop();
    const MdiskRecord record = std::exchange(cluster.record, {});
    late.start();
    REQUIRE(cluster.shard.run_until([&] { return late.found.has_value(); }));
    CHECK(late.found->empty());
    if (GENERATE(false, true)) {
        late.registry->add(record);
        CHECK(cluster.all_whole_within(50 * millisecond));
    } else {
        cluster.shard.advance(30 * second);
        CHECK(late.rescan().size() == 1);
    }
}

}  // namespace svc::backend::test
