// A thin copy's map, in memory: the slot of each grain that has one, and the grains that have been promised
// to writes in the cache. Its size follows their number, not the vdisk's.
#pragma once

#include <array>
#include <cstdint>
#include <map>

#include "core/list.h"
#include "vdisk/errands.h"

namespace svc::vdisk {

class GrainIndex {
public:
    static constexpr uint64_t absent = UINT64_MAX;

    struct Entry {
        uint64_t slot = absent;
        bool promised = false;
    };

    Entry at(uint64_t grain) const;
    // The first of these grains that is present, or absent; or else their end.
    uint64_t find(Range grains, bool present) const;

    void place(uint64_t grain, uint64_t slot);
    void promise(uint64_t grain);
    void forget_promises(Range grains);
    void forget_promises();
    // The grains that are promised and absent.
    uint64_t owed() const { return owed_; }

private:
    static constexpr uint64_t leaf_grains = 32;

    struct Leaf : ListNode {  // Linked while it has promises.
        uint64_t number = 0;
        uint32_t present = 0;
        uint32_t promised = 0;
        std::array<uint64_t, leaf_grains> slots{};
    };

    Leaf& leaf_of(uint64_t grain);
    // This may destroy the leaf.
    void set_masks(Leaf& leaf, uint32_t present, uint32_t promised);

    std::map<uint64_t, Leaf> leaves_;
    List<Leaf> promising_;
    uint64_t owed_ = 0;
};

}  // namespace svc::vdisk
