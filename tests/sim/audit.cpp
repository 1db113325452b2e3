#include "tests/sim/audit.h"

#include "core/page_buffer.h"
#include "tests/sim/node.h"
#include "tests/sim/stamp.h"
#include "tests/support/test_shard.h"

namespace svc::sim {
namespace {

constexpr uint32_t range_sectors = 128;

uint32_t any_sector_of(const History::Write& write) { return write.first + below(write.count); }

bool is_stable(Site& site, const VdiskRecord& vdisk, uint32_t sector, uint32_t write) {
    const uint64_t extent_sectors = site.plan.extent_sectors;
    uint64_t unit = sector / extent_sectors;
    auto run = vdisk.placement.extents.begin();
    for (; unit >= run->units(); ++run) unit -= run->units();
    const vdisk::StripedRun::Member& member = run->members[unit % run->members.size()];
    const uint64_t address = mdisk_layout(site.plan).data_sector +
                             (member.first + unit / run->members.size()) * extent_sectors +
                             sector % extent_sectors;
    return site.oracle.of(vdisk.serial)
        .is_as_new_as(sector, site.array.disk(member.mdisk).medium.read_stable(address), write);
}

bool holds(const cache::CacheMemory& memory, const Model& model, uint32_t sector, uint32_t write) {
    for (uint32_t frame = 0; frame < memory.slice(0).frame_count(); ++frame) {
        const cache::Descriptor& descriptor = memory.slice(0).descriptor(frame);
        if (descriptor.sequence == 0 || descriptor.sequence > memory.slice(0).committed() ||
            descriptor.vdisk != model.serial || descriptor.page() != sector / page_sectors ||
            (descriptor.dirty() >> sector % page_sectors & 1) == 0)
            continue;
        if (model.is_as_new_as(
                sector, word_in(memory.slice(0).frame(frame) + sector % page_sectors * sector_bytes), write))
            return true;
    }
    return false;
}

// An mdisk with no paths in between, and nothing that is not stable.
class BareDisk final : public BlockDevice {
public:
    BareDisk(RunQueue& run_queue, Medium& medium) : run_queue_(run_queue), medium_(medium) {}

    void submit(BlockIo& io) override {
        uint64_t sector = io.sector;
        if (io.operation == Operation::read)
            for_each_sector(io.data,
                            [&](std::byte* data) { Medium::decode(medium_.read_stable(sector++), data); });
        if (io.operation == Operation::write)
            for_each_sector(io.data,
                            [&](std::byte* data) { medium_.write(sector++, Medium::encode(data), true); });
        if (io.operation == Operation::unmap)
            for (; sector < io.end(); ++sector) medium_.write(sector, 0, true);
        io.complete(run_queue_, Status::ok);
    }
    uint64_t sectors() const override { return Array::disk_sectors; }
    bool online() const override { return true; }

private:
    RunQueue& run_queue_;
    Medium& medium_;
};

class BareVdisk {
public:
    BareVdisk(Site& site, const VdiskRecord& vdisk)
        : model_(site.oracle.of(vdisk.serial)), pool_(shard_, site.plan.extent_sectors) {
        for (uint64_t mdisk = 1; mdisk <= site.plan.mdisks; ++mdisk)
            pool_.add_mdisk(mdisk, disks_.emplace_back(shard_.run_queue(), site.array.disk(mdisk).medium),
                            mdisk_layout(site.plan));
        managed_.emplace(pool_, vdisk.serial, vdisk.placement);
    }

    void check() {
        for_each_written_range(
            model_.sectors, managed_->device().sectors(), [this](uint32_t first, uint32_t count) {
                run(Operation::read, first, count);
                const Tick start = next_tick();
                const Tick end = next_tick();
                for_each_sector(pages(count), [&](const std::byte* data) {
                    model_.observe(first++, word_in(data), start, end, "the back end alone");
                });
            });
    }

    void write(uint32_t first, uint32_t count) {
        History& history = model_.sectors;
        const uint32_t write = history.begin_write(first, count, history.next_write());
        Stamp stamp{model_.serial, first, write};
        for_each_sector(pages(count), [&](std::byte* data) {
            fill_sector(data, stamp.word());
            ++stamp.sector;
        });
        run(Operation::write, first, count);
        history.writes[write].acknowledged = next_tick();
        history.writes[write].durable = true;
    }

private:
    static PageSpan pages(uint32_t sectors) {
        static PageBuffer buffer(range_sectors / page_sectors);
        return buffer.span(0, sectors * sector_bytes);
    }

    void run(Operation operation, uint32_t first, uint32_t count) {
        BlockIo io;
        bool done = false;
        io.prepare(operation, first, count, pages(count), [&done] { done = true; });
        managed_->device().submit(io);
        if (!shard_.run_until([&done] { return done; }) || io.status != Status::ok)
            fail("vdisk {} cannot be used from the back end alone, at sector {}", model_.serial, first);
    }

    Model& model_;
    test::TestShard shard_;
    std::deque<BareDisk> disks_;
    vdisk::MdiskGroup pool_;
    std::optional<vdisk::ManagedDisk> managed_;
};

int64_t free_pages(BufferSource& source, PageLease::Purpose purpose) {
    std::deque<PageLease> leases;
    int64_t total = 0;
    for (uint32_t pages = max_io_bytes / page_bytes; pages > 0;) {
        if (source.acquire(leases.emplace_back(), purpose, 0, pages * page_bytes, [] {})) {
            total += pages;
        } else {
            source.release(leases.back());
            pages /= 2;
        }
    }
    for (auto lease = leases.rbegin(); lease != leases.rend(); ++lease) source.release(*lease);
    return total;
}

}  // namespace

void check_safe(Site& site, const VdiskRecord& vdisk, uint32_t write, bool undisturbed) {
    const Model& model = site.oracle.of(vdisk.serial);
    const uint32_t sector = any_sector_of(model.sectors.writes[write]);
    if (is_stable(site, vdisk, sector, write)) return;
    const group::Record& record = site.etcd.record();
    if (record.drained || (undisturbed && record.caches.size() < 2))
        fail("unsafe: a node without a partner acknowledged write {} of vdisk {} before it was stable", write,
             vdisk.serial);
    for (const group::ListedCache& listed : record.caches) {
        const Machine& machine = site.machine(listed.node);
        if (machine.memory && machine.keeps(listed.cache) && !holds(*machine.memory, model, sector, write))
            fail(
                "unsafe: write {} of vdisk {} was acknowledged while neither the back end nor node {} had "
                "sector {}",
                write, vdisk.serial, listed.node, sector);
    }
}

void check_stable(Site& site, const VdiskRecord& vdisk, uint32_t write) {
    const History& history = site.oracle.of(vdisk.serial).sectors;
    const uint32_t sector = any_sector_of(history.writes[write]);
    if (!is_stable(site, vdisk, sector, write))
        fail("not stable: the back end lacks sector {} of write {} of vdisk {}{}", sector, write,
             vdisk.serial, history.describe(sector));
}

void for_each_written_range(const History& sectors, uint32_t end,
                            const std::function<void(uint32_t, uint32_t)>& visit) {
    for (uint32_t first = 0; first < end; ++first) {
        if (!sectors.touched(first)) continue;
        uint32_t count = std::min(range_sectors, end - first);
        while (!sectors.touched(first + count - 1)) --count;
        visit(first, count);
        first += count - 1;
    }
}

void check_back_end(Site& site, const VdiskRecord& vdisk) { BareVdisk(site, vdisk).check(); }

void use_elsewhere(Site& site, const VdiskRecord& vdisk) {
    BareVdisk bare(site, vdisk);
    bare.check();
    const History& history = site.oracle.of(vdisk.serial).sectors;
    const uint32_t first = history.writes[below(history.writes.size())].first;
    bare.write(std::min<uint32_t>(first, vdisk.placement.sectors - page_sectors), page_sectors);
}

Pools measure_pools(Node& node) {
    using enum PageLease::Purpose;
    Pools pools{{"the link's room", node.link->room().count()},
                {"the pages for parameters", free_pages(node.cache->parameter_buffers(), write)},
                {"the pages for forwarding", free_pages(node.cache->forward_buffers(), write)}};
    for (const auto& [serial, stack] : node.stacks) {
        pools[fmt::format("pool {}'s pages for reads", stack.record.pool)] =
            free_pages(stack.volume->buffers(), read);
        pools[fmt::format("pool {}'s pages for writes", stack.record.pool)] =
            free_pages(stack.volume->buffers(), write);
    }
    node.process.post([] {});
    return pools;
}

}  // namespace svc::sim
