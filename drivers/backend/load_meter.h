// The load on a path or a link, and how fast it has lately worked it off.
#pragma once

#include <cstdint>

#include "core/clock.h"

namespace svc::backend {

class LoadMeter {
public:
    void start(Nanos now, uint32_t cost) {
        if (in_flight_ == 0) busy_since_ = now;
        in_flight_ += cost;
    }

    // A command that failed says nothing good about speed, however quickly it came back.
    void finish(Nanos now, uint32_t cost, bool succeeded) {
        const double kept = fade(now);
        done_ = done_ * kept + (succeeded ? cost : 0);
        busy_ = busy_ * kept + static_cast<double>(now - busy_since_);
        busy_since_ = last_finish_ = now;
        in_flight_ -= cost;
    }

    // When one more command would end: bytes in flight over recent throughput. The time since the last answer
    // counts as work too, so a stalled path looks worse by the moment.
    double finish_time(Nanos now, uint32_t cost) const {
        const double silence = in_flight_ > 0 ? static_cast<double>(now - busy_since_) : 0;
        return static_cast<double>(in_flight_ + cost) * (busy_ + silence + 1) / (done_ + 1) + silence;
    }

    double recent_bytes(Nanos now) const { return done_ * fade(now); }
    Nanos idle_for(Nanos now) const { return in_flight_ > 0 ? 0 : now - last_finish_; }

private:
    static constexpr double memory = 200.0 * millisecond;

    // Close to exp(-age / memory), and cheaper.
    double fade(Nanos now) const {
        const double age = static_cast<double>(now - last_finish_) / memory;
        return 1 / (1 + age + age * age / 2);
    }

    uint64_t in_flight_ = 0;
    double done_ = 0;
    double busy_ = 0;
    Nanos busy_since_ = 0;
    Nanos last_finish_ = 0;
};

}  // namespace svc::backend
