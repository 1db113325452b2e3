// Finds the least injection threshold that keeps the actuators busy. A higher one would take slots, and
// turns, from the vdisks whose weights have earned them; a lower one would leave an actuator idle while its
// next command is still on the cable.
//
// A command that finds its actuator idle shows how long one takes with no queue. By how much longer the
// injected ones take, Little's law tells how many of them are waiting in the disk, as in TCP Vegas.
#pragma once

#include <array>

#include "drivers/backend/command.h"
#include "drivers/backend/types.h"

namespace svc::backend {

class InjectTuner {
public:
    uint32_t threshold() const { return threshold_; }
    // Learns from a command that has ended. The threshold stays at or below `most`.
    void observe(const Command& command, uint32_t actuator, Nanos now, uint32_t most);

private:
    // What an actuator has shown in this period.
    struct Signs {
        uint32_t peak_load = 0;
        uint32_t limited = 0;  // Commands that had to wait for its load to fall under the threshold.
        Nanos limited_latency = 0;
    };

    // 0 if the threshold has been of no concern to this actuator.
    uint32_t wanted_by(uint32_t actuator);

    uint32_t threshold_ = 4;
    Nanos period_end_ = 0;
    std::array<Signs, max_actuators> signs_{};
    std::array<Nanos, max_actuators> lone_latency_{};
};

}  // namespace svc::backend
