// Which vdisk holds each extent, map chunk and image, worked out from the stored plans with none of the
// product's bookkeeping. The array asks here as each write lands.
#pragma once

#include <map>
#include <tuple>

#include "tests/sim/plan.h"
#include "vdisk/books.h"

namespace svc::sim {

class Deeds {
public:
    struct Range {
        uint64_t mdisk;
        uint64_t sector;
        uint64_t sectors;
    };

    explicit Deeds(const Plan& plan) : plan_(plan) {}

    // Fails if a unit has two holders, or if the books' free space is not all the rest. Returns what has
    // become free.
    std::vector<Range> update(const vdisk::Books& books, size_t version);
    // Fails unless that vdisk has held the sector ever since `version`. 0 for the label's area.
    uint64_t holder_for_write(uint64_t mdisk, uint64_t sector, size_t version) const;

private:
    enum class Area : uint8_t { extents, map_chunks, image };
    using Unit = std::tuple<uint64_t, Area, uint64_t>;
    struct Deed {
        uint64_t vdisk;
        size_t since;
    };
    using Register = std::map<Unit, Deed>;

    void enter(Register& next, const Unit& unit, Deed deed) const;
    void enter(Register& next, const vdisk::Placement& placement, Deed deed) const;
    void check_free_space(const vdisk::Books& books) const;
    Range range_of(const Unit& unit) const;

    const Plan& plan_;
    Register deeds_;
};

}  // namespace svc::sim
