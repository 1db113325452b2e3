#include "tests/sim/audit.h"

#include "tests/sim/node.h"
#include "tests/sim/stamp.h"

namespace svc::sim {
namespace {

constexpr uint32_t smallest_grain_sectors = 64;

uint32_t any_sector_of(const History::Write& write) { return write.first + below(write.count); }

// Without reading the maps, there is no telling where a layered vdisk keeps a sector. Crashes test those.
bool is_stable_anywhere(Site& site, const Model& model, uint32_t sector, uint32_t write) {
    bool found = model.is_as_new_as(sector, 0, write);
    for (uint64_t mdisk = 1; mdisk <= site.array.disks() && !found; ++mdisk)
        site.array.disk(mdisk).medium.scan(
            sector % smallest_grain_sectors, smallest_grain_sectors, [&](uint64_t word) {
                const std::optional<Stamp> stamp = Stamp::of(word);
                found |= stamp && stamp->sector == sector && model.is_as_new_as(sector, word, write);
            });
    return found;
}

// It drops what it is given. Only its owner knows that as yet.
bool is_a_stopped_target(Site& site, const VdiskRecord& vdisk) {
    const auto knows = [&vdisk](const Machine& machine) {
        if (!machine.up() || !machine.node->has_in_place(vdisk.serial)) return false;
        const vdisk::FlashPlan* const link = machine.node->estate.catalog().link_onto(vdisk.serial);
        const auto marks = vdisk::Marks::parse(machine.node->stored_marks(vdisk.serial));
        return link != nullptr && marks->has(link->run, vdisk::mark::broken);
    };
    return site.management.is_incomplete(vdisk.serial) || std::ranges::any_of(site.machines, knows);
}

bool is_stable(Site& site, const VdiskRecord& vdisk, uint32_t sector, uint32_t write) {
    if (sector >= vdisk.plan.sectors || is_a_stopped_target(site, vdisk)) return true;
    if (site.plan.layered) return is_stable_anywhere(site, site.oracle.of(vdisk.serial), sector, write);
    const uint64_t extent_sectors = site.plan.extent_sectors;
    uint64_t unit = sector / extent_sectors;
    auto run = vdisk.plan.copies[0].placement.extents.begin();
    for (; unit >= run->units(); ++run) unit -= run->units();
    const vdisk::StripedRun::Member& member = run->members[unit % run->members.size()];
    const uint64_t address = site.plan.layout().data_sector +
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
    if (site.plan.single) {
        if (holds(*site.machine(1).memory, model, sector, write)) return;
        fail("unsafe: write {} of vdisk {} was acknowledged while sector {} was nowhere", write, vdisk.serial,
             sector);
    }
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

Pools measure_pools(Node& node) {
    using enum PageLease::Purpose;
    Pools pools{{"the pages for parameters", free_pages(node.cache->parameter_buffers(), write)}};
    if (node.member) {
        pools["the link's room"] = node.link->room().count();
        pools["the pages for forwarding"] = free_pages(node.cache->forward_buffers(), write);
    }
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
