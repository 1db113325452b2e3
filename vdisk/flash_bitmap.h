// A FlashCopy mapping's bitmap. Each page names the run that last wrote it, and one from an earlier run is
// reinterpreted when it is read. So a start writes nothing, whatever the vdisk's size.
#pragma once

#include "vdisk/grounds.h"

namespace svc::vdisk {

class FlashBitmap {
public:
    enum class Row : uint8_t {
        has,      // The target's own storage has the grain.
        changed,  // The source or the target has been written there since the start.
    };

    FlashBitmap(Grounds& grounds, const FlashPlan& plan, uint64_t sectors);

    MapArea& area() { return area_; }
    // Before any of the others. Pages from before `base_run` are blank.
    void set_run(uint64_t base_run, uint64_t run);

    // These two take sectors. A stretch ends with its page.
    Task<Stretch> stretch(Row row, Range range);
    Task<Status> set(Row row, Range range);

    // The percentages count pages that have not been seen as blank, so a survey reads them all once.
    bool is_surveyed() const { return surveyed_ == tallies_.size(); }
    void skip_survey() { surveyed_ = tallies_.size(); }
    Task<Status> survey_next();
    uint32_t percent_had() const { return percent(&Tally::had); }
    uint32_t percent_unchanged() const { return percent(&Tally::unchanged); }

private:
    struct Tally {
        uint16_t had = 0;
        uint16_t unchanged = 0;  // Of those.
    };

    uint8_t byte_at(PagedMap::Payload page, Row row, uint64_t index) const;
    void count(PagedMap::Payload page, uint64_t number);
    uint32_t percent(uint16_t Tally::*field) const;

    MapArea area_;
    uint64_t grain_sectors_;
    uint64_t grains_;
    uint64_t page_grains_;
    bool incremental_;
    uint64_t base_run_ = 0;
    uint64_t run_ = 0;
    std::vector<Tally> tallies_;
    uint64_t surveyed_ = 0;
};

}  // namespace svc::vdisk
