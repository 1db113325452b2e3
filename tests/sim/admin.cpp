#include "tests/sim/admin.h"

#include <algorithm>

#include "tests/sim/audit.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

using Fate = VdiskRecord::Fate;

constexpr size_t max_vdisks = 5;
constexpr uint64_t max_vdisk_sectors = 16384;

const Counter loss_online("rare paths", "a loss left the vdisks online");
const Counter loss_offline("rare paths", "a loss took vdisks offline");
const Counter abandoned("rare paths", "an admin had to give a cache up");
const Counter came_back("rare paths", "a vdisk came back from another group");

}  // namespace

vdisk::MdiskLayout mdisk_layout(const Plan& plan) {
    return vdisk::MdiskLayout::plan(Array::disk_sectors, plan.extent_sectors);
}

Admin::Admin(Site& site) : site_(site) {
    for (uint64_t mdisk = 1; mdisk <= site.plan.mdisks; ++mdisk)
        allocators_.try_emplace(pool_of(site.plan, mdisk), site.plan.extent_sectors)
            .first->second.add_mdisk(mdisk, mdisk_layout(site.plan));
}

void Admin::put(const VdiskRecord& record) {
    say("configuration {}: vdisk {}, tenure {}, {} sectors, prefers node {}{}{}{}",
        site_.etcd.versions.size(), record.serial, record.tenure, record.placement.sectors,
        record.preferred_node, record.cached ? "" : ", uncached", record.corrupt ? ", corrupt" : "",
        std::array{"", ", moving", ", being removed"}[static_cast<size_t>(record.fate)]);
    Configuration next = site_.etcd.configuration();
    next[record.serial] = record;
    site_.etcd.commit(std::move(next));
}

const VdiskRecord* Admin::pick(bool to_retire) const {
    std::vector<const VdiskRecord*> choices;
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (record.fate == Fate::stays && (!to_retire || serial > site_.plan.pools))
            choices.push_back(&record);
    return choices.empty() ? nullptr : choices[below(choices.size())];
}

void Admin::create() {
    if (site_.etcd.configuration().size() + away_ >= max_vdisks) return;
    const uint64_t serial = next_serial_++;
    VdiskRecord record{.serial = serial,
                       .tenure = serial,
                       .pool = pool_of(site_.plan, serial),
                       .preferred_node = one_of({1U, 2U}),
                       .cached = serial == 1 || !one_in(6)};
    vdisk::Allocator& allocator = allocators_.at(record.pool);
    record.placement =
        allocator.plan({.stamp = 1 + below(UINT64_MAX)}, site_.plan.vdisk_sectors + 8 * below(32));
    allocator.claim(record.placement);
    site_.oracle.add(serial);
    put(record);
}

void Admin::remove() {
    const VdiskRecord* chosen = pick(true);
    // As with -force, a move that has not ended may become a removal.
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (record.fate == Fate::moves && one_in(2)) chosen = &record;
    if (chosen == nullptr) return;
    VdiskRecord record = *chosen;
    record.fate = Fate::ends;
    put(record);
}

void Admin::move_out_and_back() {
    if (const VdiskRecord* chosen = pick(true)) {
        VdiskRecord record = *chosen;
        record.fate = Fate::moves;
        put(record);
    }
}

void Admin::expand() {
    VdiskRecord record = *pick(false);
    const uint64_t sectors = record.placement.sectors + 8 * spread(1, 128);
    if (sectors > max_vdisk_sectors) return;
    vdisk::Allocator& allocator = allocators_.at(record.pool);
    const vdisk::Placement old = std::exchange(record.placement, allocator.plan(record.placement, sectors));
    allocator.release(old);
    allocator.claim(record.placement);
    put(record);
}

void Admin::change_preferred_node() {
    VdiskRecord record = *pick(false);
    record.preferred_node = group::partner_of(record.preferred_node);
    put(record);
}

void Admin::on_released(uint64_t serial, uint64_t tenure, const std::vector<std::byte>& state) {
    Configuration next = site_.etcd.configuration();
    if (!next.contains(serial) || next.at(serial).tenure != tenure) return;
    VdiskRecord record = next.extract(serial).mapped();
    say("configuration {}: vdisk {} is released", site_.etcd.versions.size(), serial);
    ASSERT(record.fate != Fate::stays);
    site_.etcd.commit(std::move(next));
    site_.oracle.of(serial).released = true;
    if (record.fate == Fate::ends) return allocators_.at(record.pool).release(record.placement);

    if (!record.corrupt) use_elsewhere(site_, record);
    record.fate = Fate::stays;
    record.tenure = next_serial_++;
    record.saved_state = state;
    ++away_;
    after(spread(millisecond, 2 * second), [this, record] {
        came_back();
        --away_;
        site_.oracle.of(record.serial).released = false;
        put(record);
    });
}

void Admin::record_loss(const group::Loss& loss) {
    say("a loss is recorded: whole cache {}, all offline {}, {} offline", loss.whole_cache, loss.all_offline,
        loss.offline.size());
    if (site_.plan.ups && loss.whole_cache && !loss.all_offline)
        fail("a loss under ups = true left vdisks online");
    (loss.all_offline || !loss.offline.empty() ? loss_offline : loss_online)();
    for (auto [serial, record] : Configuration(site_.etcd.configuration())) {
        if (!record.cached) continue;
        // What an offline vdisk has lost is forgiven only at recovervdisk.
        if (loss.all_offline || std::ranges::count(loss.offline, serial) > 0) {
            record.corrupt = true;
            put(record);
        } else if (loss.whole_cache) {
            site_.oracle.of(serial).forgive(false);
        }
    }
}

void Admin::recover_vdisks() {
    for (auto [serial, record] : Configuration(site_.etcd.configuration())) {
        if (!std::exchange(record.corrupt, false)) continue;
        site_.oracle.of(serial).forgive(true);
        put(record);
    }
}

void Admin::abandon(uint32_t node) {
    const group::Record& record = site_.etcd.record();
    const group::ListedCache* const gone = record.find(node);
    const group::ListedCache* const other = record.find(group::partner_of(node));
    if (site_.machine(node).up() || record.drained || gone == nullptr ||
        gone->condition == group::Condition::abandoned)
        return;
    if (other != nullptr && other->condition == group::Condition::current &&
        site_.machine(other->node).keeps(other->cache))
        return;
    say("an admin gives up node {}'s cache", node);
    abandoned();
    give_up(node);
}

void Admin::give_up(uint32_t node) {
    group::Record record = site_.etcd.record();
    record.abandon(node);
    site_.etcd.write_record(record);
    // Its disk may have had the only record of the latest reservations.
    const auto has_them = [this](const group::ListedCache& listed) {
        return listed.condition != group::Condition::abandoned &&
               !site_.machine(listed.node).wiped_caches.contains(listed.cache);
    };
    if (!record.published && !record.drained && std::ranges::none_of(record.caches, has_them))
        site_.hosts.forgive_reservations();
}

void Admin::replace(uint32_t node) {
    const group::Record& record = site_.etcd.record();
    const group::ListedCache* const other = record.find(group::partner_of(node));
    const bool others_have_all = other != nullptr && other->condition != group::Condition::abandoned;
    if (site_.machine(node).up() || !(others_have_all || record.published || record.drained)) return;
    say("an admin replaces node {}", node);
    give_up(node);
    site_.machine(node).wipe();
}

bool Admin::idle() const {
    return away_ == 0 && std::ranges::all_of(site_.etcd.configuration(), [](const auto& entry) {
               return entry.second.fate == Fate::stays && !entry.second.corrupt;
           });
}

}  // namespace svc::sim
