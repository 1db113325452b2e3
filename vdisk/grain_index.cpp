#include "vdisk/grain_index.h"

#include <bit>

namespace svc::vdisk {
namespace {

uint32_t leaf_bit(uint64_t grain) { return uint32_t{1} << grain % 32; }

}  // namespace

GrainIndex::Entry GrainIndex::at(uint64_t grain) const {
    const auto found = leaves_.find(grain / leaf_grains);
    if (found == leaves_.end()) return {};
    const Leaf& leaf = found->second;
    return {(leaf.present & leaf_bit(grain)) != 0 ? leaf.slots[grain % leaf_grains] : absent,
            (leaf.promised & leaf_bit(grain)) != 0};
}

uint64_t GrainIndex::find(Range grains, bool present) const {
    uint64_t grain = grains.begin;
    for (auto leaf = leaves_.lower_bound(grain / leaf_grains); leaf != leaves_.end() && grain < grains.end;
         ++leaf) {
        const uint64_t first = leaf->first * leaf_grains;
        if (grain < first && !present) return grain;
        grain = std::max(grain, first);
        const uint32_t rest = (present ? leaf->second.present : ~leaf->second.present) >> grain % leaf_grains;
        if (rest != 0) return std::min(grains.end, grain + std::countr_zero(rest));
        grain = first + leaf_grains;
    }
    return present ? grains.end : std::min(grain, grains.end);
}

GrainIndex::Leaf& GrainIndex::leaf_of(uint64_t grain) {
    Leaf& leaf = leaves_[grain / leaf_grains];
    leaf.number = grain / leaf_grains;
    return leaf;
}

void GrainIndex::set_masks(Leaf& leaf, uint32_t present, uint32_t promised) {
    owed_ += std::popcount(promised & ~present);
    owed_ -= std::popcount(leaf.promised & ~leaf.present);
    leaf.present = present;
    leaf.promised = promised;
    if (promised == 0)
        leaf.unlink();
    else if (!leaf.linked())
        promising_.push_back(leaf);
    if ((present | promised) == 0) leaves_.erase(uint64_t{leaf.number});
}

void GrainIndex::place(uint64_t grain, uint64_t slot) {
    Leaf& leaf = leaf_of(grain);
    leaf.slots[grain % leaf_grains] = slot;
    set_masks(leaf, slot == absent ? leaf.present & ~leaf_bit(grain) : leaf.present | leaf_bit(grain),
              leaf.promised);
}

void GrainIndex::promise(uint64_t grain) {
    Leaf& leaf = leaf_of(grain);
    set_masks(leaf, leaf.present, leaf.promised | leaf_bit(grain));
}

void GrainIndex::forget_promises(Range grains) {
    for (auto next = leaves_.lower_bound(grains.begin / leaf_grains);
         next != leaves_.end() && next->first * leaf_grains < grains.end;) {
        Leaf& leaf = (next++)->second;
        uint32_t kept = leaf.promised;
        const uint64_t first = leaf.number * leaf_grains;
        for (uint64_t grain = std::max(first, grains.begin);
             grain < std::min(first + leaf_grains, grains.end); ++grain)
            kept &= ~leaf_bit(grain);
        set_masks(leaf, leaf.present, kept);
    }
}

void GrainIndex::forget_promises() {
    while (!promising_.empty()) set_masks(promising_.front(), promising_.front().present, 0);
}

}  // namespace svc::vdisk
