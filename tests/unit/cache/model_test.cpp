// The cache, over a real vdisk, against a model: random overlapping requests, back-end faults, kills, dumps
// and power cuts.
#include "tests/unit/cache/model.h"

namespace svc::test {
namespace {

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
        workload_ = std::make_unique<Workload>(model_, rig_, *volume_);
        REQUIRE(rig_.recover().empty());
    }

    SeededRandom& dice() { return rig_.shard.dice; }

    void work(uint64_t steps, bool switch_modes) {
        fault_odds_ = dice().one_in(2) ? 0 : 10 + dice().below(100);
        workload_->reads_may_fail |= fault_odds_ != 0;
        workload_->move_hot_spot();
        for (uint64_t step = 0; step < steps; ++step) {
            if (rig_.commands.size() < 24) workload_->issue();
            if (switch_modes && dice().one_in(100)) switch_mode();
            if (dice().one_in(3)) rig_.shard.advance(dice().one_in(100) ? 2 * second : 500 * microsecond);
        }
    }

    void finish_switching() {
        REQUIRE(rig_.shard.run_until([this] { return switches_ == 0; }));
    }

    void verify() {
        fault_odds_ = 0;
        const auto wait = [this] { REQUIRE(rig_.shard.run_until([this] { return rig_.commands.empty(); })); };
        wait();
        workload_->verify(wait);
    }

    void come_to_rest() {
        verify();
        REQUIRE(rig_.shard.run_until([this] { return rig_.cache.busy_pages() == 0; }));
        REQUIRE(rig_.cache.dirty_pages() == 0);
        model_.flushed(model_.floors(0, vdisk_sectors));
        CHECK(free_credits(volume_->buffers(), PageLease::Purpose::read) == 257);
        CHECK(free_credits(volume_->buffers(), PageLease::Purpose::write) == 510);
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

    Model& model_;
    Rig rig_;
    std::list<MemoryDisk> mdisks_;
    vdisk::MdiskGroup group_;
    std::unique_ptr<vdisk::ManagedDisk> disk_;
    cache::Volume* volume_ = nullptr;
    std::unique_ptr<Workload> workload_;
    uint64_t fault_odds_ = 0;
    int switches_ = 0;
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
