#include "mgmt/reconciler.h"

#include "cache/volume.h"
#include "mgmt/replication.h"

namespace svc::mgmt {
namespace {

using backend::MdiskMode;

uint64_t pool_of(const Mdisk& mdisk) { return mdisk.disk.mode == MdiskMode::managed ? mdisk.pool : 0; }

bool same_disk(const backend::MdiskRecord& one, const backend::MdiskRecord& other) {
    const auto fields = [](const backend::MdiskRecord& disk) {
        return std::tie(disk.identity, disk.fingerprint, disk.mode, disk.sectors, disk.extent_bytes);
    };
    return fields(one) == fields(other);
}

bool same_tuning(const backend::Tuning& one, const backend::Tuning& other) {
    const auto fields = [](const backend::Tuning& tuning) {
        return std::tie(tuning.balancer, tuning.merge, tuning.queue_depth, tuning.actuators, tuning.inject);
    };
    return fields(one) == fields(other);
}

// The layers of a retired plan throw writes away. So to them, a vdisk whose image is to have every write
// lives on until it is released, and none of its copies leaves.
vdisk::Plan last_plan(const Retiree& retiree) {
    vdisk::Plan plan = retiree.plan;
    if (!retiree.keep_data) return plan;
    plan.retired = false;
    for (vdisk::CopyPlan& copy : plan.copies) copy.successor = copy.heir = 0;
    return plan;
}

}  // namespace

struct Reconciler::Touched {
    std::set<uint64_t> mdisks;
    std::set<uint64_t> vdisks;
    std::set<Slot> slots;
};

Reconciler::Reconciler(const Surroundings& with, uint32_t node, bool clustered)
    : reactor_(with.shards.reactor()),
      config_(with.config),
      storage_(with.storage),
      replication_(with.replication),
      homes_(with.homes),
      access_(with.shards, with.homes, with.switchyard),
      io_group_(group::group_of(node)),
      clustered_(clustered) {}

// All that takes away comes first, from the top down, as what is given may be the same LUN, port or mdisk.
void Reconciler::apply(const Changes& changes, const Token& token) {
    const Touched touched = touched_by(changes);
    unmap_stale(touched.slots, token);
    narrow_hosts(changes.hosts, token);
    throttler_.apply(changes);
    remove_released(touched.vdisks);
    call_for_each(reactor_, touched.mdisks, [this](uint64_t serial) {
        if (!config_.mdisks.contains(serial)) update_mdisk(serial);
    });
    call_for_each(reactor_, touched.mdisks, [this](uint64_t serial) { update_mdisk(serial); });
    update_vdisks(touched.vdisks, changes.plans(), token);
    std::vector<scsi::HostConfig> hosts;
    for (const auto& [before, after] : changes.hosts)
        if (after) hosts.push_back({after->serial, after->ports, after->chap});
    access_.set_hosts(hosts);
    map_missing(touched.slots);
}

Reconciler::Touched Reconciler::touched_by(const Changes& changes) const {
    Touched touched;
    const auto touch = [&](const Mapping& mapping) {
        for (const Host* host : config_.hosts_of(mapping.owner))
            touched.slots.emplace(host->serial, mapping.lun);
    };
    for (const Change<Mdisk>& change : changes.mdisks) touched.mdisks.insert(change.either().serial);
    for (const Change<Retiree>& change : changes.retirees) {
        touched.vdisks.insert(change.either().serial);
        for (const uint64_t mdisk : change.either().plan.mdisks())
            if (config_.unreleased_mdisks.contains(mdisk)) touched.mdisks.insert(mdisk);
    }
    for (const auto& [before, after] : changes.vdisks) {
        touched.vdisks.insert((after ? after : before)->serial);
        if (before && after && (before->tenure != after->tenure || before->moving_to != after->moving_to))
            for (const Mapping& mapping : config_.mappings_to(*after)) touch(mapping);
    }
    for (const Change<Mapping>& change : changes.mappings) touch(change.either());
    for (const auto& [before, after] : changes.hosts) {
        if (before && after && before->cluster == after->cluster) continue;
        const uint64_t host = (after ? after : before)->serial;
        for (auto old = luns_.lower_bound({host, 0}); old != luns_.end() && old->first.first == host; ++old)
            touched.slots.insert(old->first);
        if (after)
            for (const auto& [lun, mapping] : config_.luns_of(*after)) touched.slots.emplace(host, lun);
    }
    return touched;
}

const Vdisk* Reconciler::wanted_vdisk(uint64_t serial) const {
    const Vdisk* vdisk = config_.vdisk_or_retiree(serial);
    return vdisk != nullptr && vdisk->io_group() == io_group_ ? vdisk : nullptr;
}

const Vdisk* Reconciler::wanted_at(const Slot& slot) const {
    const Host* host = config_.hosts.find(slot.first);
    const Mapping* mapping = host != nullptr ? config_.mapping_at(*host, slot.second) : nullptr;
    const Vdisk* vdisk = mapping != nullptr ? wanted_vdisk(mapping->vdisk) : nullptr;
    return vdisk != nullptr && vdisk->moving_to == 0 ? vdisk : nullptr;
}

void Reconciler::unmap_stale(const std::set<Slot>& slots, const Token& token) {
    std::vector<HostAccess::Lun> stale;
    for (const Slot& slot : slots) {
        const auto mapped = luns_.find(slot);
        if (mapped == luns_.end()) continue;
        const Vdisk* wanted = wanted_at(slot);
        if (wanted != nullptr && wanted->tenure == mapped->second.tenure) continue;
        stale.push_back({slot.first, slot.second, mapped->second.home});
        luns_.erase(mapped);
    }
    access_.unmap(stale, token);
}

void Reconciler::map_missing(const std::set<Slot>& slots) {
    std::vector<HostAccess::Lun> missing;
    for (const Slot& slot : slots) {
        const Vdisk* wanted = wanted_at(slot);
        if (wanted == nullptr) continue;
        const uint32_t home = home_of(*wanted, homes_);
        if (luns_.try_emplace(slot, Mapped{wanted->tenure, home}).second)
            missing.push_back({slot.first, slot.second, home, wanted->serial});
    }
    access_.map(missing);
}

void Reconciler::narrow_hosts(const std::vector<Change<Host>>& changes, const Token& token) {
    std::vector<uint64_t> removed;
    std::vector<scsi::HostConfig> narrowed;
    for (const Change<Host>& change : changes) {
        if (!change.before) continue;
        scsi::HostConfig host{change.before->serial, change.before->ports, change.before->chap};
        const auto is_lost = [&](const scsi::HostPort& port) {
            return std::ranges::count(change.after->ports, port) == 0;
        };
        if (!change.after)
            removed.push_back(host.serial);
        else if (std::erase_if(host.ports, is_lost) > 0)
            narrowed.push_back(std::move(host));
    }
    access_.remove_hosts(removed, token);
    access_.set_hosts(narrowed);
}

// Their release is on record, so they are idle, and the wait is short.
void Reconciler::remove_released(const std::set<uint64_t>& serials) {
    for (Home& home : homes_) {
        std::vector<uint64_t> released;
        for (const uint64_t serial : serials) {
            const auto held = home.vdisks.find(serial);
            const Vdisk* wanted = wanted_vdisk(serial);
            if (held != home.vdisks.end() && (wanted == nullptr || wanted->tenure != held->second.tenure))
                released.push_back(serial);
        }
        Pending pending;
        call_for_each(home.reactor, released, [&](uint64_t serial) {
            home.vdisks.erase(serial);
            home.custodian->remove_vdisk(serial, [&home, serial, done = pending.add()] {
                home.volumes.remove(serial, [done](Status) { done(); });
            });
        });
        pending.wait();
        call_for_each(reactor_, released, [this](uint64_t serial) { storage_.remove_vdisk(serial); });
    }
}

void Reconciler::update_mdisk(uint64_t serial) {
    std::optional<Mdisk> before;
    if (auto known = mdisks_.extract(serial)) before = std::move(known.mapped());
    if (!config_.mdisks.contains(serial)) {
        storage_.detach_mdisk(serial);
        if (before) storage_.backend().remove(serial);
        return;
    }

    Mdisk& mdisk = mdisks_[serial] = config_.mdisks.at(serial);
    // In a cluster, all let go before one node erases the label, or they would take the disk for lost.
    if (const bool used = config_.has_retiree_on(serial); mdisk.awaits_release() && (used || !clustered_)) {
        mdisk.disk.mode = mdisk.held_as;
        mdisk.pool = used ? mdisk.held_in : 0;
    }
    const auto role = [](const Mdisk& each) {
        return std::tuple(each.disk.mode, pool_of(each), each.disk.sectors);
    };
    const bool moves = !before || role(*before) != role(mdisk);
    if (moves) storage_.detach_mdisk(serial);
    if (!before) {
        storage_.backend().add(mdisk.disk);
    } else {
        // A single node's back end has made each such change itself.
        if (clustered_ && !same_disk(before->disk, mdisk.disk)) storage_.backend().update(mdisk.disk);
        if (!same_tuning(before->disk.tuning, mdisk.disk.tuning))
            storage_.backend().tune(serial, mdisk.disk.tuning);
    }
    if (moves && (pool_of(mdisk) != 0 || mdisk.disk.mode == MdiskMode::image))
        storage_.attach_mdisk(mdisk.disk, pool_of(mdisk));
}

// What an update says of this group. A vdisk that comes or goes may do so with the plan that it had.
vdisk::Update Reconciler::own_part(const std::set<uint64_t>& vdisks, const vdisk::Update& update) const {
    const vdisk::Catalog& known = storage_.estate().catalog();
    vdisk::Update own;
    for (const uint64_t serial : vdisks) {
        const Vdisk* wanted = wanted_vdisk(serial);
        const bool has_plan = known.plans().contains(serial);
        if (wanted != nullptr && wanted->plan.retired)
            own.plans[serial] = last_plan(config_.retirees.at(serial));
        else if (wanted != nullptr && (!has_plan || update.plans.contains(serial)))
            own.plans[serial] = wanted->plan;
        if (wanted == nullptr && has_plan) own.plans[serial] = std::nullopt;
    }
    for (const auto& [serial, flash] : update.flashes)
        if (flash ? wanted_vdisk(flash->target) != nullptr : known.flashes().contains(serial))
            own.flashes[serial] = flash;
    return own;
}

// In one turn of the first shard, so that whatever the layers ask of a new vdisk's cache finds it there.
void Reconciler::apply_plans(const std::vector<const Vdisk*>& vdisks, const vdisk::Update& update) {
    if (!update.empty()) storage_.estate().apply(update);
    std::vector<uint64_t> added;
    for (const Vdisk* vdisk : vdisks) {
        storage_.refresh(vdisk->serial);
        if (storage_.has_vdisk(vdisk->serial)) continue;
        added.push_back(vdisk->serial);
        const uint32_t number = home_of(*vdisk, homes_);
        const auto add = [&home = homes_[number], vdisk, lower = storage_.add_vdisk(vdisk->serial, number)] {
            home.vdisks[vdisk->serial] = {vdisk->tenure, vdisk->plan.sectors, vdisk->node, vdisk->cached};
            home.custodian->add_vdisk(home.volumes.add(*vdisk, lower));
        };
        number == 0 ? add() : homes_[number].reactor.post(add);
    }
    storage_.take_custody(added);
}

// From the bottom up, so that no request meets a layer that is not ready for it.
void Reconciler::update_vdisks(const std::set<uint64_t>& serials, const vdisk::Update& update,
                               const Token& token) {
    if (serials.empty() && update.empty()) return;
    std::vector<const Vdisk*> vdisks;
    for (const uint64_t serial : serials)
        if (const Vdisk* vdisk = wanted_vdisk(serial)) vdisks.push_back(vdisk);
    reactor_.call([&] { apply_plans(vdisks, own_part(serials, update)); });
    for (const Vdisk* vdisk : vdisks)
        if (vdisk->plan.replica) replication_.attach(vdisk->serial, home_of(*vdisk, homes_));

    std::vector<std::vector<const Vdisk*>> by_home(homes_.size());
    for (const Vdisk* vdisk : vdisks) by_home[home_of(*vdisk, homes_)].push_back(vdisk);
    for (uint32_t number = 0; number < homes_.size(); ++number) {
        Home& home = homes_[number];
        call_for_each(home.reactor, by_home[number], [&](const Vdisk* vdisk) {
            // A single node drops the volume before it records the release.
            if (home.volumes.has(vdisk->serial)) adjust(home, *vdisk, token);
            retire_if_leaving(home, *vdisk);
        });
    }
}

void Reconciler::retire_if_leaving(Home& home, const Vdisk& vdisk) const {
    const uint64_t serial = vdisk.serial;
    Home::Held& held = home.vdisks.at(serial);
    const auto retiree = config_.retirees.find(serial);
    const bool removed = retiree != config_.retirees.end();
    if (!removed && vdisk.moving_to == 0) return;
    const bool keep_data = !removed || retiree->second.keep_data;
    if (held.retired && held.keep_data == keep_data) return;
    held.retired = true;
    held.keep_data = keep_data;
    home.custodian->retire_vdisk(serial, keep_data);
}

void Reconciler::adjust(Home& home, const Vdisk& vdisk, const Token& token) {
    const uint64_t serial = vdisk.serial;
    Home::Held& held = home.vdisks.at(serial);
    cache::Volume& volume = home.volumes.at(serial);
    volume.set_weight(vdisk.weight);
    volume.set_corrupt(vdisk.corrupt);
    if (held.retired) return;
    if (std::exchange(held.sectors, vdisk.plan.sectors) != vdisk.plan.sectors)
        home.scsi->disk_resized(serial);
    if (std::exchange(held.node, vdisk.node) != vdisk.node)
        home.custodian->set_preferred_node(serial, vdisk.node);
    if (std::exchange(held.cached, vdisk.cached) == vdisk.cached) return;
    // Turning it off takes as long as the back end does, so chvdisk waits for that by itself.
    home.volumes.set_cached(serial, vdisk.cached,
                            [&home, serial, kept = vdisk.cached ? token : Token()](Status status) {
                                const auto now = home.vdisks.find(serial);
                                if (status == Status::ok && now != home.vdisks.end() && !now->second.retired)
                                    home.scsi->disk_cache_mode_changed(serial);
                            });
}

}  // namespace svc::mgmt
