#include "tests/sim/admin.h"

#include <algorithm>

#include "tests/sim/bare_vdisk.h"
#include "tests/sim/site.h"

namespace svc::sim {
namespace {

using Fate = VdiskRecord::Fate;

constexpr size_t max_vdisks = 5;
constexpr uint64_t max_growth_sectors = 8192;

const Counter loss_online("rare paths", "a loss left the vdisks online");
const Counter loss_offline("rare paths", "a loss took vdisks offline");
const Counter abandoned("rare paths", "an admin had to give a cache up");
const Counter came_back("rare paths", "a vdisk came back from another group");

}  // namespace

void Admin::put(const VdiskRecord& record) {
    site_.management.change(
        fmt::format("vdisk {}, tenure {}{}{}", record.serial, record.tenure,
                    record.corrupt ? ", corrupt" : "", record.fate == Fate::moves ? ", moving" : ""),
        [&](vdisk::Draft&, Configuration& vdisks) { vdisks[record.serial] = record; });
}

const VdiskRecord* Admin::pick(bool to_retire) const {
    std::vector<const VdiskRecord*> choices;
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (record.fate == Fate::stays && (!to_retire || serial > site_.plan.pools))
            choices.push_back(&record);
    return choices.empty() ? nullptr : choices[below(choices.size())];
}

uint64_t Admin::create(uint64_t sectors, const std::vector<vdisk::CopyRequest>& copies) {
    const uint64_t serial = site_.management.new_vdisk_serial();
    const VdiskRecord record{.serial = serial,
                             .tenure = serial,
                             .pool = site_.plan.pool_of(serial),
                             .preferred_node = one_of({1U, 2U}),
                             .cached = serial == 1 || !one_in(6)};
    site_.oracle.add(serial);
    const std::string what = fmt::format("create vdisk {} for node {}{}", serial, record.preferred_node,
                                         record.cached ? "" : ", uncached");
    const bool made = site_.management.change(what, [&](vdisk::Draft& draft, Configuration& vdisks) {
        draft.create(serial, sector_bytes, sectors, copies);
        vdisks[serial] = record;
    });
    return made ? serial : 0;
}

void Admin::create() {
    const size_t vdisks = site_.etcd.configuration().size() + away_;
    if (site_.plan.layered)
        site_.storage_admin.create(site_.plan.vdisk_sectors);
    else if (vdisks < max_vdisks)
        create(site_.plan.vdisk_sectors + 8 * below(32), {{.pool = site_.plan.pool_of(vdisks + 1)}});
}

void Admin::remove(uint64_t serial, bool force) {
    site_.management.change(fmt::format("remove vdisk {}", serial),
                            [=](vdisk::Draft& draft, Configuration& vdisks) {
                                draft.retire(serial, force);
                                vdisks.at(serial).fate = Fate::ends;
                            });
}

void Admin::remove() {
    const VdiskRecord* chosen = pick(true);
    // As with -force, a move that has not ended may become a removal.
    for (const auto& [serial, record] : site_.etcd.configuration())
        if (record.fate == Fate::moves && one_in(2)) chosen = &record;
    if (chosen != nullptr) remove(chosen->serial, !one_in(4));
}

void Admin::move_out_and_back() {
    const VdiskRecord* const chosen = pick(true);
    if (chosen == nullptr || site_.plan.single || !chosen->plan.is_simple() || chosen->plan.incomplete ||
        !site_.management.catalog().flashes_at(chosen->serial).empty())
        return;
    VdiskRecord record = *chosen;
    record.fate = Fate::moves;
    put(record);
}

void Admin::expand() {
    const vdisk::Plan& plan = pick(false)->plan;
    const uint64_t sectors = plan.sectors + 8 * spread(1, 128);
    if (sectors > site_.plan.vdisk_sectors + max_growth_sectors) return;
    site_.management.change(fmt::format("expand vdisk {}", plan.serial),
                            [&](vdisk::Draft& draft, Configuration&) { draft.expand(plan.serial, sectors); });
}

void Admin::change_preferred_node() {
    const VdiskRecord& record = *pick(false);
    const uint32_t node = group::partner_of(record.preferred_node);
    site_.management.change(fmt::format("vdisk {}'s family prefers node {}", record.serial, node),
                            [&](const vdisk::Draft& draft, Configuration& vdisks) {
                                for (const uint64_t serial : draft.catalog().family_of(record.serial))
                                    vdisks.at(serial).preferred_node = node;
                            });
}

void Admin::on_released(uint64_t serial, uint64_t tenure, const std::vector<std::byte>& state) {
    const auto found = site_.etcd.configuration().find(serial);
    if (found == site_.etcd.configuration().end() || found->second.tenure != tenure) return;
    VdiskRecord record = found->second;
    ASSERT(record.fate != Fate::stays);
    site_.management.change(fmt::format("vdisk {} is released", serial),
                            [&](vdisk::Draft& draft, Configuration& vdisks) {
                                if (record.fate == Fate::ends) draft.erase(serial);
                                vdisks.erase(serial);
                            });
    site_.oracle.of(serial).released = true;
    if (record.fate == Fate::ends) return;

    if (!record.corrupt) use_elsewhere(site_, serial);
    record.fate = Fate::stays;
    record.tenure = site_.management.new_serial();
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
        // What an offline vdisk has lost is forgiven only at recovervdisk.
        if ((loss.all_offline && record.cached) || std::ranges::count(loss.offline, serial) > 0) {
            record.corrupt = true;
            put(record);
        } else if (loss.whole_cache && record.cached) {
            site_.oracle.forgive(serial, false);
        }
    }
}

void Admin::recover_vdisks() {
    for (auto [serial, record] : Configuration(site_.etcd.configuration())) {
        if (!std::exchange(record.corrupt, false)) continue;
        if (record.cached) site_.oracle.forgive(serial, true);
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
    if (site_.plan.single || site_.machine(node).up() ||
        !(others_have_all || record.published || record.drained))
        return;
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
