// The errands of one path. They leave in the order in which their tasks came, and none runs here while an
// earlier one is at the partner or on its way back.
#pragma once

#include "drivers/scsi/errand.h"

namespace svc::scsi {

class Path;

class Detour {
public:
    Detour(Pair& pair, Path& owner);
    ~Detour();

    // A new task would overtake nothing by running at once.
    bool idle() const { return line_.empty() && away == 0 && fetching == 0 && !bouncing_; }
    void submit(Errand& errand, Task& task);
    // Looks again, from the run queue, at where the errands can go.
    void wake();
    void reroute();

    bool may_send() const;
    void put_back(Errand& errand);
    // The partner does not own the disk, and will send back all that follow too.
    void note_bounce();
    // On a proxy's path: all that was sent back has reached its home.
    void stop_bouncing();

    Path& path;
    WaitChannel share;  // Of the forward buffers, in pages.
    int fetching = 0;
    int away = 0;
    int lost = 0;           // Among those that are away.
    Nanos answered_at = 0;  // When the owner last gave a status.

private:
    enum class Way : uint8_t { wait, here, partner, back, nowhere };

    Way way() const;
    void advance();
    bool advance_first(Way way);

    Pair& pair_;
    List<Errand, OnDetour> errands_;
    List<Errand, InLine> line_;
    uint64_t last_number_ = 0;
    bool bouncing_ = false;
    WaitEntry wait_;
    Timer pause_;
};

}  // namespace svc::scsi
