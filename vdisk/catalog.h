// Plans by serial, and how FlashCopy ties vdisks together.
#pragma once

#include <set>

#include "vdisk/plan.h"

namespace svc::vdisk {

// For a loop that changes the catalog, which the pointers would not outlast.
std::vector<uint64_t> serials_of(const std::vector<const FlashPlan*>& flashes);

class Catalog {
public:
    void apply(const Update& update);

    const std::map<uint64_t, Plan>& plans() const { return plans_; }
    const std::map<uint64_t, FlashPlan>& flashes() const { return flashes_; }
    const Plan& plan(uint64_t serial) const { return plans_.at(serial); }
    const FlashPlan& flash(uint64_t serial) const { return flashes_.at(serial); }

    // The mappings that name the vdisk as source, target, parent or anchor; and those onto it.
    std::vector<const FlashPlan*> flashes_at(uint64_t vdisk) const;
    std::vector<const FlashPlan*> flashes_onto(uint64_t vdisk) const;
    std::vector<const FlashPlan*> flashes_in(uint64_t group) const;
    // The one link whose target it is, if any.
    const FlashPlan* link_onto(uint64_t vdisk) const;
    // Of the link `map`; or, if that is 0, of the vdisk's own storage.
    std::vector<const FlashPlan*> children(uint64_t vdisk, uint64_t map) const;

    // The vdisks of a set of replicas, in order.
    std::vector<uint64_t> replicas_in(uint64_t set) const;
    // Its snapshot is running for no reason, or it is ready to be cleared.
    bool has_untidy_replica(uint64_t vdisk) const;

    // The vdisks that mappings join to this one, itself included.
    std::set<uint64_t> graph_of(uint64_t vdisk) const { return reach(vdisk, false); }
    // With those that groups join to them: all these must have one owner.
    std::set<uint64_t> family_of(uint64_t vdisk) const { return reach(vdisk, true); }
    // The plan's, and those of the bitmaps of the mappings onto it.
    std::vector<uint64_t> mdisks_under(uint64_t vdisk) const;

private:
    using Index = std::set<std::pair<uint64_t, uint64_t>>;  // A vdisk or a group, and a mapping.

    std::vector<const FlashPlan*> look_up(uint64_t key) const;
    std::set<uint64_t> reach(uint64_t vdisk, bool through_groups) const;

    std::map<uint64_t, Plan> plans_;
    std::map<uint64_t, FlashPlan> flashes_;
    Index index_;
};

}  // namespace svc::vdisk
