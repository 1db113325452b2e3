#include "tests/sim/bare_vdisk.h"

#include "core/page_buffer.h"
#include "tests/sim/node.h"
#include "tests/sim/stamp.h"

namespace svc::sim {
namespace {

// Writes are kept aside until `store`.
class BareDisk final : public BlockDevice {
public:
    BareDisk(RunQueue& run_queue, Medium& medium) : run_queue_(run_queue), medium_(medium) {}

    void submit(BlockIo& io) override {
        uint64_t sector = io.sector;
        if (io.operation == Operation::read)
            for_each_sector(io.data, [&](std::byte* data) { Medium::decode(word_at(sector++), data); });
        if (io.operation == Operation::write)
            for_each_sector(io.data, [&](std::byte* data) { written_[sector++] = Medium::encode(data); });
        if (io.operation == Operation::unmap)
            for (; sector < io.end(); ++sector) written_[sector] = 0;
        io.complete(run_queue_, Status::ok);
    }
    uint64_t sectors() const override { return disk_sectors; }
    bool online() const override { return true; }

    void store() {
        for (const auto& [sector, word] : written_) medium_.write(sector, word, true);
    }

private:
    uint64_t word_at(uint64_t sector) const {
        const auto found = written_.find(sector);
        return found == written_.end() ? medium_.read_stable(sector) : found->second;
    }

    RunQueue& run_queue_;
    Medium& medium_;
    std::map<uint64_t, uint64_t> written_;
};

class BareVdisk final : private vdisk::Steward {
public:
    BareVdisk(Site& site, uint64_t serial)
        : site_(site), model_(site.oracle.of(serial)), estate_(shard_, *this) {
        for (uint64_t mdisk = 1; mdisk <= site.array.disks(); ++mdisk)
            attach(estate_, site.plan, mdisk,
                   disks_.emplace_back(shard_.run_queue(), site.array.disk(mdisk).medium));
        const vdisk::Catalog& catalog = site.management.catalog();
        vdisk::Update family;
        for (const uint64_t vdisk : catalog.family_of(serial)) {
            family.plans[vdisk] = catalog.plan(vdisk);
            for (const vdisk::FlashPlan* flash : catalog.flashes_at(vdisk))
                family.flashes[flash->serial] = *flash;
        }
        estate_.apply(family);
        for (const auto& entry : family.plans) estate_.custody(entry.first).claim();
        for (const auto& entry : family.plans) estate_.custody(entry.first).activate();
    }

    void check() {
        site_.oracle.for_each_written_range(device().sectors(), [this](uint32_t first, uint32_t count) {
            run(Operation::read, first, count);
            const Tick start = next_tick();
            const Tick end = next_tick();
            for_each_sector(pages(count), [&](const std::byte* data) {
                model_.observe(first++, word_in(data), start, end, "the back end alone");
            });
        });
    }

    void write(uint32_t first, uint32_t count) {
        const uint32_t value = model_.next_value();
        const uint32_t write = model_.sectors.begin_write(first, count, value);
        site_.oracle.note_written(first, count);
        uint32_t sector = first;
        for_each_sector(pages(count),
                        [&](std::byte* data) { fill_sector(data, Stamp::from(value, sector++).word()); });
        run(Operation::write, first, count);
        model_.sectors.writes[write].acknowledged = next_tick();
        model_.sectors.writes[write].durable = true;
        for (BareDisk& disk : disks_) disk.store();
    }

private:
    static PageSpan pages(uint32_t sectors) {
        static PageBuffer buffer(Oracle::range_sectors / page_sectors);
        return buffer.span(0, sectors * sector_bytes);
    }

    BlockDevice& device() { return estate_.device(model_.serial); }

    void run(Operation operation, uint32_t first, uint32_t count) {
        BlockIo io;
        bool done = false;
        io.prepare(operation, first, count, pages(count), [&done] { done = true; });
        device().submit(io);
        if (!shard_.run_until([&done] { return done; }) || io.status != Status::ok)
            fail("vdisk {} cannot be used from the back end alone, at sector {}", model_.serial, first);
    }

    std::vector<std::byte> stored_marks(uint64_t vdisk) override {
        return model_.released ? std::vector<std::byte>() : site_.owner_of(vdisk).stored_marks(vdisk);
    }
    // No background work can then be seen through.
    void store_marks(uint64_t, std::vector<std::byte>, CallbackOf<bool>) override {}
    void drain(uint64_t, Done) override {}
    void hold(uint64_t, Done) override {}
    void release(uint64_t, bool) override {}
    void set_prepared(uint64_t, bool) override {}
    void on_device_changed(uint64_t) override {}
    void on_findings() override {}
    bool has_lease() override { return true; }
    bool is_mdisk_settled(uint64_t) override { return true; }

    Site& site_;
    Model& model_;
    test::TestShard shard_;
    std::deque<BareDisk> disks_;
    vdisk::Estate estate_;
};

// Background work may be in flight for good, so none is destroyed.
BareVdisk& open(Site& site, uint64_t vdisk) { return *new BareVdisk(site, vdisk); }

}  // namespace

void check_back_end(Site& site, uint64_t vdisk) { open(site, vdisk).check(); }

void use_elsewhere(Site& site, uint64_t vdisk) {
    BareVdisk& bare = open(site, vdisk);
    bare.check();
    // No management would answer a thin one's wish for space.
    const vdisk::Plan& plan = site.management.catalog().plan(vdisk);
    if (plan.copies[0].placement.thin) return;
    const History& history = site.oracle.of(vdisk).sectors;
    const uint32_t first = history.writes[below(history.writes.size())].first;
    bare.write(std::min<uint32_t>(first, plan.sectors - page_sectors), page_sectors);
}

}  // namespace svc::sim
