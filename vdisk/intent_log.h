// The regions in which a vdisk's copies may differ. Each copy has a log beside it, and a region's bit is
// stable in every valid log before a write there begins. A log that misses an update is marked invalid first.
// So any valid log is enough after a crash; and with none, all regions may differ.
//
// A replica has one log too, of the regions in which it may differ from the other system.
#pragma once

#include <list>

#include "vdisk/bits.h"
#include "vdisk/chore.h"
#include "vdisk/ledger.h"

namespace svc::vdisk {

class IntentLog {
public:
    // `can_serve` says whether the vdisk has a copy online. While it has none, no log is given up.
    IntentLog(Grounds& grounds, Ledger& ledger, uint64_t vdisk, std::function<bool()> can_serve);

    struct Shape {
        struct Place {
            const Placement& placement;
            bool is_first;
        };

        uint64_t sectors = 0;
        uint64_t region_sectors = 0;
        std::vector<Place> places;
        const StandIn* stand_in = nullptr;  // For a place whose mdisk has stalled.
    };

    // Only while nothing is in flight.
    void reshape(const Shape& shape, const Locator& locate);
    bool is_loaded() const { return loaded_; }
    Task<Status> load();

    uint64_t region_sectors() const { return region_sectors_; }
    // The first of these sectors in a region that differs, or else their end.
    uint64_t next_difference(Range range) const;
    uint64_t next_agreement(Range range) const;
    bool differs(Range range) const { return differs_.any(regions_in(range)); }
    uint64_t differing_sectors(Range range) const;
    void note_difference(Range range) { differs_.assign(regions_in(range), true); }
    // Of the regions that end in this range.
    void note_agreement(Range range);

    // Before a write. True if `record` is not needed.
    bool touch(Range range);
    Task<Status> record(Range range);
    bool is_tidy() const { return is_stored() && wanted_.words() == differs_.words(); }
    bool is_stored() const;
    // With no write in flight: gives up the bits of regions that agree, and were quiet since the last call.
    void select_for_tidying();
    // For a replica: the regions in this range agree, unless they were written since `begin_round`.
    void begin_round() { touched_.clear(); }
    void end_round(Range range);
    // Stores that, and makes logs that are back valid again.
    Task<> tidy();

private:
    struct Log {
        Log(Grounds& grounds, uint64_t vdisk, const Shape::Place& place, uint64_t pages);

        MapArea area;
        bool is_first;
        bool is_kept = false;  // It gets every update.
    };

    Range regions_in(Range range) const {
        return {range.begin / region_sectors_, divide_up(range.end, region_sectors_)};
    }
    uint64_t region_count() const { return divide_up(sectors_, region_sectors_); }
    Range all_pages() const;
    static bool is_valid(const Log& log, const Marks& marks);
    void resize(const Shape& shape);
    void want(size_t index, uint64_t word);
    Task<Status> read(Log& log, Bits& bits);
    Task<Status> write(Log& log, Range pages);
    Task<Status> write_all(Range pages);
    Task<Status> invalidate_lapsed();

    Grounds& grounds_;
    Ledger& ledger_;
    uint64_t vdisk_;
    std::function<bool()> can_serve_;
    std::list<Log> logs_;
    uint64_t sectors_ = 0;
    uint64_t region_sectors_ = 0;
    bool loaded_ = false;
    WaitChannel loading_;
    Bits differs_;
    Bits wanted_;                  // What an update writes.
    Bits logged_;                  // Stable in every valid log.
    Bits touched_;                 // Written since the last tidying.
    std::set<uint64_t> unstored_;  // Pages with bits that are no longer wanted.
};

}  // namespace svc::vdisk
