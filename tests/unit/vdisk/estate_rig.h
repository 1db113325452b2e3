// An estate with no cache above it, on three pools of two mdisks in memory, and management in miniature.
#pragma once

#include <catch2/catch.hpp>

#include "tests/support/device_calls.h"
#include "tests/support/memory_disk.h"
#include "vdisk/draft.h"
#include "vdisk/estate.h"

namespace svc::vdisk {

struct EstateRig : Steward {
    using Bytes = std::vector<std::byte>;
    static constexpr uint64_t extent = mib_sectors;
    static constexpr uint64_t grain = 128;
    static constexpr Thin thin{.grain_sectors = grain, .autoexpand = true};
    static constexpr uint64_t mdisk_of(uint64_t pool, uint64_t index = 0) { return 10 * pool + index; }
    static Bytes filled(uint64_t sectors, uint8_t fill) {
        return Bytes(sectors * sector_bytes, std::byte{fill});
    }

    explicit EstateRig(test::TestShard* shared = nullptr) : shard(shared != nullptr ? *shared : own_shard) {
        for (const uint64_t pool : {1, 2, 3}) {
            books.add_pool(pool, extent);
            for (const uint64_t index : {0, 1}) {
                const auto medium = media[mdisk_of(pool, index)] = std::make_shared<test::Medium>();
                medium->background = std::byte{0xee};
                books.add_mdisk(pool, mdisk_of(pool, index), layout);
            }
        }
        power_on();
    }
    virtual ~EstateRig() = default;

    void power_on() {
        estate = std::make_unique<Estate>(shard, *this);
        for (const auto& [serial, medium] : media)
            estate->attach_mdisk(serial,
                                 mdisks.try_emplace(serial, shard, mdisk_sectors, medium).first->second,
                                 serial / 10, extent, layout);
        Update all;
        for (const auto& [serial, plan] : books.catalog().plans()) all.plans[serial] = plan;
        for (const auto& [serial, flash] : books.catalog().flashes()) all.flashes[serial] = flash;
        follow(all);
    }
    void cut_power() {
        for (auto& entry : mdisks) entry.second.lose_power();
        replies.clear();
        estate.reset();
        power_on();
    }

    void follow(const Update& update) {
        std::vector<uint64_t> added;
        for (const auto& [serial, plan] : update.plans)
            if (plan && !estate->has(serial)) added.push_back(serial);
        estate->apply(update);
        for (const uint64_t serial : added) estate->custody(serial).claim();
        for (const uint64_t serial : added) estate->custody(serial).activate();
        for (const uint64_t pool : {1, 2, 3}) estate->set_pool_low(pool, books.is_low(pool));
    }
    void change(const std::function<void(Draft&)>& steps) {
        Draft draft(books, {[this] { return ++last_serial; }, shard.dice, [](uint64_t) { return true; },
                            [](uint64_t serial) { return std::to_string(serial); }});
        steps(draft);
        const Draft::Outcome outcome = draft.finish();
        books.apply(outcome.update);
        follow(outcome.update);
        for (const Denial& denial : outcome.denials) estate->deny(denial);
    }

    uint64_t make(uint64_t sectors, const std::vector<CopyRequest>& copies) {
        const uint64_t serial = ++last_serial;
        change([&](Draft& draft) { draft.create(serial, 512, sectors, copies); });
        return serial;
    }
    uint64_t map(uint64_t source, uint64_t target, uint32_t rate, bool incremental = false) {
        const uint64_t serial = ++last_serial;
        change([&](Draft& draft) {
            draft.add_flash({serial, source, target, 0, grain, rate, 50, incremental});
        });
        return serial;
    }
    void start(uint64_t map, bool restore = false) {
        change([&](Draft& draft) { draft.start({map}, restore, 0); });
        await([&] { return flash(map).phase != FlashPlan::Phase::starting; });
        REQUIRE(!flash(map).refused);
    }
    void await(const std::function<bool()>& condition) { REQUIRE(shard.run_until(condition)); }
    void await(uint64_t map, FlashPlan::Phase phase) {
        await([&] { return flash(map).phase == phase; });
    }

    const Plan& plan(uint64_t vdisk) const { return books.catalog().plan(vdisk); }
    const FlashPlan& flash(uint64_t map) const { return books.catalog().flash(map); }
    uint64_t used_extents(uint64_t pool) const {
        return books.allocator(pool).extents() - books.allocator(pool).free_extents();
    }
    uint64_t used_grains(uint64_t vdisk) const {
        return estate->facts(vdisk).copies.at(0).used_sectors / grain;
    }
    void set_online(uint64_t pool, bool online) {
        for (const uint64_t index : {0, 1}) mdisks.at(mdisk_of(pool, index)).is_online = online;
    }
    // Until it is asked again, counts the sectors that are written to the pool's extents.
    void count_data_writes(uint64_t pool, uint64_t& sectors) {
        for (const uint64_t index : {0, 1}) {
            mdisks.at(mdisk_of(pool, index)).fault = [this, &sectors](const BlockIo& io) {
                if (io.operation == Operation::write && io.sector >= layout.data_sector)
                    sectors += io.sectors;
                return Status::ok;
            };
        }
    }

    Status write(uint64_t vdisk, uint64_t sector, uint64_t sectors, uint8_t fill) {
        return test::write(shard, estate->device(vdisk), sector, filled(sectors, fill));
    }
    bool shows(uint64_t vdisk, uint64_t sector, uint64_t sectors, uint8_t fill) {
        return test::read(shard, estate->device(vdisk), sector, sectors) == filled(sectors, fill);
    }
    Status ask(uint64_t vdisk, Operation operation, uint64_t sector, uint64_t sectors) {
        asked.prepare(operation, sector, sectors, {}, {});
        return test::run(shard, estate->device(vdisk), asked);
    }

    void reply(std::function<void()> then) {
        Reply& entry = replies.emplace_front(shard, std::move(then));
        entry.timer.start(100 * microsecond, [this, place = replies.begin()] {
            const std::function<void()> call = std::move(place->then);
            replies.erase(place);
            call();
        });
    }
    Bytes stored_marks(uint64_t vdisk) override { return marks[vdisk]; }
    void store_marks(uint64_t vdisk, Bytes bytes, CallbackOf<bool> done) override {
        marks[vdisk] = bytes;
        reply([done] { done(true); });
    }
    void drain(uint64_t vdisk, Done done) override {
        drained.insert(vdisk);
        reply([done] { done(Status::ok); });
    }
    void hold(uint64_t vdisk, Done done) override { drain(vdisk, done); }
    void release(uint64_t /*vdisk*/, bool /*forget_pages*/) override {}
    void set_prepared(uint64_t /*vdisk*/, bool /*prepared*/) override {}
    void on_device_changed(uint64_t /*vdisk*/) override {}
    void on_findings() override {
        if (!is_managed) return;
        reply([this, findings = estate->take_findings()] {
            change([&](Draft& draft) { draft.advance(findings); });
        });
    }
    bool has_lease() override { return is_leased; }
    bool is_mdisk_settled(uint64_t /*mdisk*/) override { return true; }

    struct Reply {
        Reply(Shard& shard, std::function<void()> call) : timer(shard), then(std::move(call)) {}
        Timer timer;
        std::function<void()> then;
    };

    static constexpr uint64_t mdisk_sectors = 30 * mib_sectors;
    test::TestShard own_shard;
    test::TestShard& shard;
    MdiskLayout layout = MdiskLayout::plan(mdisk_sectors, extent);  // 16 extents.
    std::map<uint64_t, std::shared_ptr<test::Medium>> media;
    std::map<uint64_t, test::MemoryDisk> mdisks;
    Books books;
    std::map<uint64_t, Bytes> marks;
    std::list<Reply> replies;
    std::set<uint64_t> drained;
    std::unique_ptr<Estate> estate;
    uint64_t last_serial = 100;
    bool is_managed = true;
    bool is_leased = true;
    BlockIo asked;
};

}  // namespace svc::vdisk
