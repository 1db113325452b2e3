#include "mgmt/reconciler.h"

#include "cache/volume.h"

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

}  // namespace

struct Reconciler::Touched {
    std::set<uint64_t> mdisks;
    std::set<uint64_t> vdisks;
    std::set<Slot> slots;
};

Reconciler::Reconciler(const Surroundings& with, uint32_t node, bool clustered)
    : reactor_(with.reactor),
      config_(with.config),
      storage_(with.storage),
      front_end_(with.front_end),
      custodian_(with.custodian),
      io_group_(group::group_of(node)),
      clustered_(clustered) {}

// Hosts' requests get their turn between batches.
template <class Range, class Work>
void Reconciler::on_shard_each(const Range& range, Work work) {
    constexpr size_t batch = 256;
    for (auto next = range.begin(); next != range.end();)
        reactor_.call([&] {
            for (size_t count = 0; count < batch && next != range.end(); ++count) work(*next++);
        });
}

// All that takes away comes first, from the top down, as what is given may be the same LUN, port or mdisk.
void Reconciler::apply(const Changes& changes, const Token& token) {
    const Touched touched = touched_by(changes);
    on_shard_each(touched.slots, [&](const Slot& slot) { unmap_if_stale(slot, token); });
    on_shard_each(changes.hosts, [&](const Change<Host>& change) { narrow_host(change, token); });
    remove_released(touched.vdisks);
    on_shard_each(touched.mdisks, [this](uint64_t serial) {
        if (!config_.mdisks.contains(serial)) update_mdisk(serial);
    });
    on_shard_each(touched.mdisks, [this](uint64_t serial) { update_mdisk(serial); });
    on_shard_each(touched.vdisks, [&](uint64_t serial) { update_vdisk(serial, token); });
    on_shard_each(changes.hosts, [this](const Change<Host>& change) {
        if (change.after) front_end_.set_host(*change.after);
    });
    on_shard_each(touched.slots, [this](const Slot& slot) { map_if_missing(slot); });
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
        for (const uint64_t mdisk : mdisks_under(change.either()))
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

void Reconciler::unmap_if_stale(const Slot& slot, const Token& token) {
    const auto mapped = luns_.find(slot);
    if (mapped == luns_.end()) return;
    if (const Vdisk* wanted = wanted_at(slot); wanted != nullptr && wanted->tenure == mapped->second) return;
    front_end_.scsi().unmap(slot.first, slot.second, [token] {});
    luns_.erase(mapped);
}

void Reconciler::map_if_missing(const Slot& slot) {
    const Vdisk* wanted = wanted_at(slot);
    if (wanted != nullptr && luns_.try_emplace(slot, wanted->tenure).second)
        front_end_.scsi().map(slot.first, slot.second, wanted->serial);
}

void Reconciler::narrow_host(const Change<Host>& change, const Token& token) {
    if (!change.before) return;
    if (!change.after) return front_end_.scsi().remove_host(change.before->serial, [token] {});
    Host narrowed = *change.before;
    const auto is_lost = [&](const scsi::HostPort& port) {
        return std::ranges::count(change.after->ports, port) == 0;
    };
    if (std::erase_if(narrowed.ports, is_lost) > 0) front_end_.set_host(narrowed);
}

// Their release is on record, so they are idle, and the wait is short.
void Reconciler::remove_released(const std::set<uint64_t>& serials) {
    std::vector<uint64_t> released;
    for (const uint64_t serial : serials) {
        const auto held = vdisks_.find(serial);
        const Vdisk* wanted = wanted_vdisk(serial);
        if (held != vdisks_.end() && (wanted == nullptr || wanted->tenure != held->second.tenure))
            released.push_back(serial);
    }
    Pending pending;
    on_shard_each(released, [&](uint64_t serial) {
        vdisks_.erase(serial);
        custodian_.remove_vdisk(serial, [this, serial, done = pending.add()] {
            storage_.remove_vdisk(serial, [done](Status) { done(); });
        });
    });
    pending.wait();
}

void Reconciler::update_mdisk(uint64_t serial) {
    std::optional<Mdisk> before;
    if (auto known = mdisks_.extract(serial)) before = std::move(known.mapped());
    if (before && pool_of(*before) != 0 && !config_.mdisks.contains(serial))
        storage_.remove_from_pool(before->pool, serial);
    if (!config_.mdisks.contains(serial)) {
        if (before) storage_.backend().remove(serial);
        return;
    }

    Mdisk& mdisk = mdisks_[serial] = config_.mdisks.at(serial);
    // In a cluster, all let go before one node erases the label, or they would take the disk for lost.
    if (const bool used = config_.has_retiree_on(serial); mdisk.awaits_release() && (used || !clustered_)) {
        mdisk.disk.mode = mdisk.held_as;
        mdisk.pool = used ? mdisk.held_in : 0;
    }
    const uint64_t old_pool = before ? pool_of(*before) : 0;
    const bool moves = !before || old_pool != pool_of(mdisk) || before->disk.sectors != mdisk.disk.sectors;
    if (moves && old_pool != 0) storage_.remove_from_pool(old_pool, serial);
    if (!before) {
        storage_.backend().add(mdisk.disk);
    } else {
        // A single node's back end has made each such change itself.
        if (clustered_ && !same_disk(before->disk, mdisk.disk)) storage_.backend().update(mdisk.disk);
        if (!same_tuning(before->disk.tuning, mdisk.disk.tuning))
            storage_.backend().tune(serial, mdisk.disk.tuning);
    }
    if (moves && pool_of(mdisk) != 0) storage_.add_to_pool(mdisk.pool, mdisk.disk);
}

void Reconciler::update_vdisk(uint64_t serial, const Token& token) {
    const Vdisk* vdisk = wanted_vdisk(serial);
    if (vdisk == nullptr) return;
    const auto [entry, is_new] = vdisks_.try_emplace(
        serial, Held{vdisk->tenure, vdisk->placement.sectors, vdisk->node, vdisk->cached});
    Held& held = entry->second;
    if (is_new)
        custodian_.add_vdisk(storage_.add_vdisk(*vdisk));
    else if (storage_.has_vdisk(serial))  // A single node drops the stack before it records the release.
        adjust(held, *vdisk, token);

    const auto retiree = config_.retirees.find(serial);
    const bool removed = retiree != config_.retirees.end();
    if (!removed && vdisk->moving_to == 0) return;
    const bool keep_data = !removed || retiree->second.keep_data;
    if (held.retired && held.keep_data == keep_data) return;
    held.retired = true;
    held.keep_data = keep_data;
    custodian_.retire_vdisk(serial, keep_data);
}

void Reconciler::adjust(Held& held, const Vdisk& vdisk, const Token& token) {
    const uint64_t serial = vdisk.serial;
    storage_.volume(serial).set_weight(vdisk.weight);
    if (storage_.volume(serial).corrupt() != vdisk.corrupt)
        storage_.volume(serial).set_corrupt(vdisk.corrupt);
    if (std::exchange(held.sectors, vdisk.placement.sectors) != vdisk.placement.sectors) {
        storage_.grow(vdisk);
        if (!held.retired) front_end_.scsi().disk_resized(serial);
    }
    if (held.retired) return;
    if (std::exchange(held.node, vdisk.node) != vdisk.node) custodian_.set_preferred_node(serial, vdisk.node);
    if (std::exchange(held.cached, vdisk.cached) == vdisk.cached) return;
    // Turning it off takes as long as the back end does, so chvdisk waits for that by itself.
    storage_.set_cached(serial, vdisk.cached,
                        [this, serial, kept = vdisk.cached ? token : Token()](Status status) {
                            const auto now = vdisks_.find(serial);
                            if (status == Status::ok && now != vdisks_.end() && !now->second.retired)
                                front_end_.scsi().disk_cache_mode_changed(serial);
                        });
}

}  // namespace svc::mgmt
