#include "drivers/backend/inject_tuner.h"

#include <algorithm>
#include <utility>

namespace svc::backend {
namespace {

constexpr Nanos period = 100 * millisecond;
// Commands waiting in the disk: enough for it to sort its seeks, and to bridge a late reply.
constexpr double fewest_waiting = 2.5;
constexpr double most_waiting = 4.5;

}  // namespace

void InjectTuner::observe(const Command& command, uint32_t actuator, Nanos now, uint32_t most) {
    const Nanos latency = std::max<Nanos>(now - command.first_sent, 1);
    if (command.load == 1) lone_latency_[actuator] = latency;
    Signs& signs = signs_[actuator];
    signs.peak_load = std::max(signs.peak_load, command.load);
    if (command.limited_by_threshold) {
        ++signs.limited;
        signs.limited_latency += latency;
    }
    if (now < period_end_) return;
    period_end_ = now + period;
    uint32_t wanted = 0;
    for (uint32_t each = 0; each < max_actuators; ++each) wanted = std::max(wanted, wanted_by(each));
    threshold_ = std::min(wanted > 0 ? wanted : threshold_, most);
}

uint32_t InjectTuner::wanted_by(uint32_t actuator) {
    const Signs signs = std::exchange(signs_[actuator], {});
    if (signs.limited == 0) {
        if (signs.peak_load == 0 || signs.peak_load > threshold_) return 0;
        return std::max(signs.peak_load, threshold_ - 1);
    }
    const Nanos latency = signs.limited_latency / signs.limited;
    Nanos& lone = lone_latency_[actuator];
    lone = std::min(lone, latency);  // The load may have changed since the actuator was last idle.
    const double waiting = threshold_ * (1 - static_cast<double>(lone) / static_cast<double>(latency));
    if (waiting < fewest_waiting) return threshold_ + 1 + threshold_ / 8;
    return waiting > most_waiting ? threshold_ - 1 : threshold_;
}

}  // namespace svc::backend
