#include "vdisk/plan.h"

#include <algorithm>
#include <utility>

namespace svc::vdisk {

const CopyPlan* Plan::find_copy(uint64_t id) const {
    const auto found = std::ranges::find(copies, id, &CopyPlan::id);
    return found == copies.end() ? nullptr : &*found;
}

CopyPlan* Plan::find_copy(uint64_t id) { return const_cast<CopyPlan*>(std::as_const(*this).find_copy(id)); }

const CopyPlan* Plan::migrant() const {
    const auto found = std::ranges::find_if(copies, &CopyPlan::migrant);
    return found == copies.end() ? nullptr : &*found;
}

std::vector<Placement> Plan::holdings() const {
    std::vector<Placement> all;
    const auto add = [&all](const CopyPlan& copy) {
        for (const Placement* placement : {&copy.placement, &copy.log})
            if (!placement->empty()) all.push_back(*placement);
    };
    for (const CopyPlan& copy : copies) add(copy);
    for (const Shed& each : shed) add(each.what);
    if (!replica.log.empty()) all.push_back(replica.log);
    if (move.id != 0) {
        Placement& destination = all.emplace_back();
        (move.chunks ? destination.map_chunks : destination.extents).push_back({{move.to}, move.count});
    }
    return all;
}

std::vector<uint64_t> Plan::mdisks() const {
    std::set<uint64_t> serials;
    for (const Placement& placement : holdings()) add_mdisks(serials, placement);
    for (const CopyPlan& copy : copies) serials.insert(copy.image_mdisk);
    for (const Shed& each : shed) serials.insert(each.what.image_mdisk);
    serials.erase(0);
    return {serials.begin(), serials.end()};
}

}  // namespace svc::vdisk
