// A FlashCopy mapping as its vdisks' owner sees it: its plan, overruled by the marks, and its place in a
// tree.
#pragma once

#include "vdisk/flash_bitmap.h"
#include "vdisk/marks.h"

namespace svc::vdisk {

class FlashCopy;

struct FlashLink {
    enum class State : uint8_t {
        clear,  // It is idle, or has not started. Its children see through it.
        live,
        ghost,  // It has stopped. Its children still see the grains that it has, and it gets no more.
    };

    FlashLink(Grounds& grounds, FlashCopy& its_target, const FlashPlan& its_plan, uint64_t sectors)
        : plan(its_plan), target(its_target), bitmap_(grounds, its_plan, sectors) {}

    State state() const;
    bool is_live() const { return state() == State::live; }
    bool awaits_start() const;
    bool is_finished() const;
    // Writes to its vdisks must be noted for its next start.
    bool is_watching() const;
    // Some target below it is in use.
    bool has_live_descendant() const;
    // The run that its bitmap describes.
    uint64_t run() const { return awaits_start() ? plan.previous_run : plan.run; }
    MapArea& area() { return bitmap_.area(); }
    FlashBitmap& bitmap() {
        bitmap_.set_run(plan.base_run, run());
        return bitmap_;
    }
    Task<Stretch> has(Range range);

    FlashPlan plan;
    FlashCopy& target;
    FlashCopy* source = nullptr;
    FlashCopy* anchor = nullptr;
    FlashLink* parent = nullptr;
    FlashCopy* root = nullptr;  // The vdisk at the top of its tree.
    std::vector<FlashLink*> children;

    // Background work, in sectors.
    struct Progress {
        uint64_t run = 0;
        uint64_t copied = 0;
        std::vector<uint64_t> cleaned_for;  // Its children then.
        uint64_t cleaned = 0;
        uint64_t wiped = 0;
        bool is_clean = false;
        bool is_blocked = false;
    } progress;

private:
    FlashBitmap bitmap_;
};

}  // namespace svc::vdisk
