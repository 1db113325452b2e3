// Two caches, over two real vdisks, against the model: requests and back-end faults go on while vdisks change
// hands, nodes join, and either node or both die at any turn.
#include "tests/unit/cache/model.h"
#include "tests/unit/cache/pair_rig.h"

namespace svc::test {
namespace {

struct Storage {
    Storage() {
        medium->background = std::byte{0xee};
        vdisk::Allocator allocator(extent_sectors);
        allocator.add_mdisk(0, layout);
        for (uint64_t i = 0; i < placements.size(); ++i)
            allocator.claim(placements[i] = allocator.plan({.stamp = 77 + i}, vdisk_sectors));
    }

    vdisk::MdiskLayout layout = vdisk::MdiskLayout::plan(2 * mdisk_sectors, extent_sectors);
    std::shared_ptr<Medium> medium = std::make_shared<Medium>();
    std::array<vdisk::Placement, 2> placements;
    std::array<Model, 2> models;
};

struct ModelNode : PairedRig {
    struct Vdisk {
        Vdisk(ModelNode& node, Storage& storage, uint64_t number, uint64_t pool)
            : disk(node.group, number + 1, storage.placements[number]),
              volume(node.cache.add_volume(disk.device(), {.serial = number + 1, .pool = pool})),
              workload(storage.models[number], node, volume) {
            workload.reads_may_fail = true;
        }

        vdisk::ManagedDisk disk;
        cache::Volume& volume;
        Workload workload;
        bool owned = false;
        bool moving = false;
        bool given = false;  // It has stood down and forgotten.
    };

    ModelNode(CacheFiles& files, Storage& storage, uint64_t seed)
        : PairedRig(files, seed),
          mdisk(shard, 2 * mdisk_sectors, storage.medium),
          group(shard, extent_sectors) {
        REQUIRE_FALSE(damage.any());
        mdisk.max_latency = 3 * millisecond;
        mdisk.fault = [this](const BlockIo&) {
            if (fault_odds == 0 || !shard.dice.one_in(fault_odds)) return Status::ok;
            return shard.dice.one_in(2) ? Status::failed : Status::offline;
        };
        link.max_delay = shard.dice.one_in(4) ? 0 : static_cast<Nanos>(shard.dice.below(8 * millisecond));
        group.add_mdisk(0, mdisk, storage.layout);
        vdisks.emplace_back(*this, storage, 0, 0);
        vdisks.emplace_back(*this, storage, 1, shard.dice.below(2));
    }
    ~ModelNode() override { mdisk.lose_power(); }

    void heal() {
        fault_odds = 0;
        mdisk.stalled = false;
    }

    MemoryDisk mdisk;
    vdisk::MdiskGroup group;
    std::deque<Vdisk> vdisks;
    uint64_t fault_odds = 0;
};

class Pair {
public:
    explicit Pair(uint64_t seed) : dice_(seed) {
        files_[dice_.below(2)].options.bytes += dice_.below(2) * (4 << 20);
        start(0);
        phase_ = Phase::bereft;
    }

    void work(uint64_t steps) {
        for (uint64_t step = 0; step < steps; ++step) {
            for (const auto& node : nodes_)
                if (node) serve(*node);
            steer();
            if (dice_.one_in(phase_ == Phase::joining ? 40 : 150)) crash();
            // By turns or by time, so that the next step may fall between any two turns.
            uint64_t turns = dice_.one_in(2) ? dice_.below(6) : UINT64_MAX;
            run_until(
                rigs(), [&turns] { return turns-- == 0; },
                dice_.one_in(60) ? 2 * second : static_cast<Nanos>(dice_.below(2 * millisecond)));
        }
    }

    // Nothing hangs, nothing is stale, and no frame or credit has leaked.
    void come_to_rest() {
        const auto wait = [this](const std::function<bool()>& condition) {
            REQUIRE(run_until(rigs(), condition, 600 * second));
        };
        for (int tries = 0; phase_ != Phase::paired || moving(); ++tries) {
            REQUIRE(tries < 1000);
            for (const auto& node : nodes_)
                if (node) node->heal();
            steer(false);
            run_until(
                rigs(), [] { return false; }, 100 * millisecond);
        }
        for (const auto& node : nodes_) node->heal();
        for (const auto& node : nodes_) {
            const auto finish = [&] { wait([&node] { return node->commands.empty(); }); };
            finish();
            for (ModelNode::Vdisk& vdisk : node->vdisks)
                if (vdisk.owned) vdisk.workload.verify(finish);
        }
        run_until(
            rigs(), [] { return false; }, 10 * second);
        for (const auto& node : nodes_) {
            CHECK(node->cache.busy_pages() == 0);
            CHECK(free_credits(node->vdisks[0].volume.buffers(), PageLease::Purpose::write) >= max_io_pages);
        }
    }

private:
    enum class Phase : uint8_t { bereft, alone, joining, paired };

    std::array<Rig*, 2> rigs() const { return {nodes_[0].get(), nodes_[1].get()}; }
    void start(size_t place) {
        nodes_[place] = std::make_unique<ModelNode>(files_[place], storage_, dice_.next());
    }
    bool moving() const {
        return std::ranges::any_of(nodes_, [](const auto& node) {
            return node && std::ranges::any_of(node->vdisks, &ModelNode::Vdisk::moving);
        });
    }

    void serve(ModelNode& node) {
        if (dice_.one_in(80)) node.fault_odds = dice_.one_in(3) ? 10 + dice_.below(100) : 0;
        // Often after a takeover, so that dirty pages are left for the next joiner.
        if (dice_.one_in(node.mdisk.stalled ? 40 : phase_ == Phase::bereft ? 6 : 300))
            node.mdisk.stalled = !node.mdisk.stalled;
        for (ModelNode::Vdisk& vdisk : node.vdisks) {
            if (dice_.one_in(100)) vdisk.workload.move_hot_spot();
            if (dice_.one_in(300))
                vdisk.volume.set_cached(!vdisk.volume.has_write_cache() || !dice_.one_in(3), [](Status) {});
            if (vdisk.owned && !vdisk.moving && node.commands.size() < 24) vdisk.workload.issue();
        }
    }

    void steer(bool restless = true) {
        ModelNode& first = *nodes_[first_];
        if (phase_ == Phase::paired) return move_vdisks(restless);
        if (phase_ == Phase::joining && synchronized_) {
            for (const auto& node : nodes_) node->mirror.set_write_back(true);
            phase_ = Phase::paired;
            if (restless && dice_.one_in(3)) crash();
        } else if (phase_ == Phase::bereft && dice_.one_in(8)) {
            go_alone(first);
        } else if (phase_ == Phase::alone && !moving() && dice_.one_in(6)) {
            start(1 - first_);
            attach(first, *nodes_[1 - first_]);
            synchronized_ = false;
            first.mirror.synchronize([this] { synchronized_ = true; });
            phase_ = Phase::joining;
        }
        if (phase_ == Phase::alone) take_all(first);
    }

    void go_alone(ModelNode& node) {
        // The last of the dead partner's messages, and the news of its death.
        if (!run_until(
                rigs(), [&node] { return node.link.undelivered() == 0; }, second))
            FAIL("no news");
        node.mirror.go_alone();
        take_all(node);
        node.mirror.discard_copies();
        phase_ = Phase::alone;
    }

    static void take_all(ModelNode& node) {
        for (ModelNode::Vdisk& vdisk : node.vdisks) {
            if (std::exchange(vdisk.given, false)) vdisk.moving = vdisk.owned = false;
            if (!std::exchange(vdisk.owned, true)) vdisk.volume.take_over();
        }
    }

    void move_vdisks(bool restless) {
        for (size_t place = 0; place < 2; ++place) {
            for (size_t number = 0; number < 2; ++number) {
                ModelNode::Vdisk& vdisk = nodes_[place]->vdisks[number];
                if (restless && vdisk.owned && !vdisk.moving && dice_.one_in(60)) give(vdisk);
                if (!std::exchange(vdisk.given, false)) continue;
                vdisk.moving = vdisk.owned = false;
                ModelNode& taker = *nodes_[1 - place];
                REQUIRE(taker.mirror.copies_of(number + 1) == 0);
                taker.vdisks[number].volume.take_over();
                taker.vdisks[number].owned = true;
            }
        }
    }

    void give(ModelNode::Vdisk& vdisk) {
        vdisk.moving = true;
        vdisk.volume.set_write_through(dice_.one_in(2));
        vdisk.volume.stand_down(false, [&vdisk](Status status) {
            if (status == Status::ok) return vdisk.disk.forget([&vdisk] { vdisk.given = true; });
            vdisk.volume.set_write_through(false);
            vdisk.moving = false;
        });
    }

    // The cache that goes on is a listed one. It may have been killed too, or have gone through a dump.
    void crash() {
        if (phase_ == Phase::paired) first_ = dice_.below(2);
        if (nodes_[1 - first_] && dice_.one_in(2)) nodes_[1 - first_]->memory.remove();
        nodes_[1 - first_].reset();
        phase_ = Phase::bereft;
        if (!dice_.one_in(3)) return;
        if (dice_.one_in(2)) {
            nodes_[first_]->memory.dump();
            nodes_[first_]->memory.remove();
        }
        nodes_[first_].reset();
        start(first_);
    }

    SeededRandom dice_;
    PairFiles files_;
    Storage storage_;
    std::array<std::unique_ptr<ModelNode>, 2> nodes_;
    Phase phase_;
    size_t first_ = 0;  // The node that is, or last was, listed alone.
    bool synchronized_ = false;
};

TEST_CASE("A pair loses no acknowledged write and shows none stale, whichever node dies when",
          "[mirror][property]") {
    const uint64_t seed = Catch::rngSeed() + GENERATE(range(0U, 10U));
    CAPTURE(seed);  // Replay a failure by passing this to --rng-seed.
    Pair pair(seed);
    for (int round = 0; round < 3; ++round) {
        pair.work(500);
        pair.come_to_rest();
    }
}

}  // namespace
}  // namespace svc::test
