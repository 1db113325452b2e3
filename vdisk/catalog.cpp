#include "vdisk/catalog.h"

#include <array>

namespace svc::vdisk {
namespace {

std::array<uint64_t, 4> vdisks_of(const FlashPlan& flash) {
    return {flash.source, flash.target, flash.parent_vdisk, flash.anchor};
}

}  // namespace

std::vector<uint64_t> serials_of(const std::vector<const FlashPlan*>& flashes) {
    std::vector<uint64_t> serials;
    serials.reserve(flashes.size());
    for (const FlashPlan* flash : flashes) serials.push_back(flash->serial);
    return serials;
}

void Catalog::apply(const Update& update) {
    for (const auto& [serial, plan] : update.plans) {
        if (plan)
            plans_[serial] = *plan;
        else
            plans_.erase(serial);
    }
    for (const auto& [serial, flash] : update.flashes) {
        if (const auto old = flashes_.extract(serial)) {
            for (const uint64_t vdisk : vdisks_of(old.mapped())) index_.erase({vdisk, serial});
            index_.erase({old.mapped().group, serial});
        }
        if (!flash) continue;
        flashes_[serial] = *flash;
        for (const uint64_t vdisk : vdisks_of(*flash))
            if (vdisk != 0) index_.emplace(vdisk, serial);
        if (flash->group != 0) index_.emplace(flash->group, serial);
    }
}

std::vector<const FlashPlan*> Catalog::look_up(uint64_t key) const {
    std::vector<const FlashPlan*> found;
    for (auto entry = index_.lower_bound({key, 0}); entry != index_.end() && entry->first == key; ++entry)
        found.push_back(&flashes_.at(entry->second));
    return found;
}

std::vector<const FlashPlan*> Catalog::flashes_at(uint64_t vdisk) const { return look_up(vdisk); }
std::vector<const FlashPlan*> Catalog::flashes_in(uint64_t group) const { return look_up(group); }

std::vector<const FlashPlan*> Catalog::flashes_onto(uint64_t vdisk) const {
    std::vector<const FlashPlan*> found = look_up(vdisk);
    std::erase_if(found, [vdisk](const FlashPlan* flash) { return flash->target != vdisk; });
    return found;
}

std::vector<uint64_t> Catalog::replicas_in(uint64_t set) const {
    std::set<uint64_t> vdisks;
    for (const FlashPlan* flash : look_up(set)) vdisks.insert(flash->source);
    return {vdisks.begin(), vdisks.end()};
}

bool Catalog::has_untidy_replica(uint64_t vdisk) const {
    const Replica& replica = plan(vdisk).replica;
    if (!replica || replica.frozen || flash(replica.restore_map).is_link()) return false;
    const FlashPlan& snapshot = flash(replica.snapshot_map);
    return snapshot.phase == FlashPlan::Phase::copying || (replica.removing && !snapshot.is_link());
}

const FlashPlan* Catalog::link_onto(uint64_t vdisk) const {
    for (const FlashPlan* flash : flashes_onto(vdisk))
        if (flash->is_link()) return flash;
    return nullptr;
}

std::vector<const FlashPlan*> Catalog::children(uint64_t vdisk, uint64_t map) const {
    std::vector<const FlashPlan*> found = look_up(vdisk);
    std::erase_if(found, [=](const FlashPlan* flash) {
        return flash->parent_vdisk != vdisk || flash->parent_map != map;
    });
    return found;
}

std::set<uint64_t> Catalog::reach(uint64_t vdisk, bool through_groups) const {
    std::set<uint64_t> vdisks{vdisk};
    std::set<uint64_t> groups{0};
    for (std::vector<uint64_t> pending{vdisk}; !pending.empty();) {
        const std::vector<const FlashPlan*> flashes = look_up(pending.back());
        pending.pop_back();
        for (const FlashPlan* flash : flashes) {
            for (const uint64_t other : vdisks_of(*flash))
                if (other != 0 && vdisks.insert(other).second) pending.push_back(other);
            if (through_groups && groups.insert(flash->group).second) pending.push_back(flash->group);
        }
    }
    return vdisks;
}

std::vector<uint64_t> Catalog::mdisks_under(uint64_t vdisk) const {
    const std::vector<uint64_t> own = plan(vdisk).mdisks();
    std::set<uint64_t> serials(own.begin(), own.end());
    for (const FlashPlan* flash : flashes_onto(vdisk)) add_mdisks(serials, flash->bitmap);
    return {serials.begin(), serials.end()};
}

}  // namespace svc::vdisk
