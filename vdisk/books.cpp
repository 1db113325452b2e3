#include "vdisk/books.h"

#include <algorithm>

namespace svc::vdisk {

void Books::remove_pool(uint64_t pool) {
    pools_.erase(pool);
    std::erase_if(mdisk_pools_, [pool](const auto& entry) { return entry.second == pool; });
}

void Books::add_mdisk(uint64_t pool, uint64_t mdisk, const MdiskLayout& layout) {
    pools_.at(pool).add_mdisk(mdisk, layout);
    mdisk_pools_[mdisk] = pool;
}

void Books::remove_mdisk(uint64_t mdisk) {
    if (const auto known = mdisk_pools_.extract(mdisk)) pools_.at(known.mapped()).remove_mdisk(mdisk);
}

// Maps may lie in several pools.
void Books::account(const Placement& placement, void (Allocator::*change)(const Placement&)) {
    std::map<uint64_t, Placement> by_pool;
    for (const auto area : {&Placement::extents, &Placement::map_chunks})
        for (const StripedRun& run : placement.*area)
            for (const StripedRun::Member& member : run.members)
                if (has_mdisk(member.mdisk))
                    (by_pool[pool_of(member.mdisk)].*area).push_back({{member}, run.rows});
    for (const auto& [pool, part] : by_pool) (pools_.at(pool).*change)(part);
}

void Books::take_out(const Update& update) {
    for (const auto& entry : update.plans)
        if (catalog_.plans().contains(entry.first))
            for (const Placement& placement : catalog_.plan(entry.first).holdings()) release(placement);
    for (const auto& entry : update.flashes)
        if (catalog_.flashes().contains(entry.first)) release(catalog_.flash(entry.first).bitmap);
}

void Books::put_in(const Update& update) {
    catalog_.apply(update);
    for (const auto& [serial, plan] : update.plans) {
        returning_.erase(serial);
        if (!plan) continue;
        for (const Placement& placement : plan->holdings()) claim(placement);
        const auto has_ceiling = [](const CopyPlan& copy) { return copy.placement.thin.ceiling_id != 0; };
        if (plan->retired || !plan->shed.empty() || std::ranges::any_of(plan->copies, has_ceiling))
            returning_.insert(serial);
    }
    for (const auto& entry : update.flashes)
        if (entry.second) claim(entry.second->bitmap);
}

bool Books::is_low(uint64_t pool) const {
    const Allocator& space = allocator(pool);
    return space.free_extents() <= space.extents() / 32;
}

bool Books::expects_space(uint64_t pool) const {
    const auto has_extents = [pool, this](const CopyPlan& copy) {
        const StripedRuns& runs = copy.placement.extents;
        return !runs.empty() && has_mdisk(runs[0].members[0].mdisk) &&
               pool_of(runs[0].members[0].mdisk) == pool && copy.heir == 0;
    };
    return std::ranges::any_of(returning_, [&](uint64_t serial) {
        const Plan& plan = catalog_.plan(serial);
        const auto returns = [&](const CopyPlan& copy) {
            return has_extents(copy) && (plan.retired || copy.placement.thin.ceiling_id != 0);
        };
        return std::ranges::any_of(plan.copies, returns) ||
               (plan.move.id == 0 && std::ranges::any_of(plan.shed, has_extents, &Shed::what));
    });
}

}  // namespace svc::vdisk
