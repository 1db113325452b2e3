// Counts a layer's requests in flight, for whoever must wait until there are none.
#pragma once

#include <cstdint>

#include "core/sched.h"

namespace svc::vdisk {

class Activity {
public:
    explicit Activity(RunQueue& run_queue) : idle_(run_queue, 0) {}

    void begin() { ++requests_; }
    void end() {
        if (--requests_ == 0) idle_.sched_signal_all();
    }

    // False: it is idle now. True: `then` will run once it has been.
    bool wait(WaitEntry& entry, Callback then) { return requests_ > 0 && !idle_.sched_wait(entry, then); }

private:
    uint32_t requests_ = 0;
    WaitChannel idle_;
};

}  // namespace svc::vdisk
