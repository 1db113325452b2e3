// Where one path's commands wait for their throttles, holding no pages. Only the first in line has a booking,
// so the paths under a throttle take turns however many commands each has queued.
#pragma once

#include "core/shard.h"
#include "drivers/scsi/throttle.h"

namespace svc::scsi {

class Disk;
class Throttling;
class Turnstile;

// Embedded in whoever waits.
struct Toll : ListNode {
    uint32_t commands = 0;
    uint32_t bytes = 0;
    Nanos delay = 0;  // Of all its waits together.

    // The turnstile's own, while it is linked.
    Nanos since = 0;
    Turnstile* turnstile = nullptr;
    WaitEntry* entry = nullptr;
};

class Turnstile {
public:
    Turnstile(Shard& shard, Throttling& throttling, const Disk& disk)
        : shard_(shard), throttling_(throttling), disk_(disk), timer_(shard) {}
    ~Turnstile() { ASSERT(line_.empty()); }

    // True: go on now. False: `resume` will run, unless you leave the line and cancel the entry.
    bool pass(Toll& toll, WaitEntry& entry, Callback resume);
    void leave(Toll& toll);

    // These also apply to those who wait.
    void set_throttles(Throttles throttles);
    void on_route_changed();

private:
    bool book(const Toll& toll);
    void cancel_booking();
    void release_first();
    void advance();

    Shard& shard_;
    Throttling& throttling_;
    const Disk& disk_;
    Throttles throttles_;
    List<Toll> line_;
    Timer timer_;  // Runs whenever there is a line.
};

}  // namespace svc::scsi
