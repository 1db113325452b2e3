#include "core/clock.h"

#include <ctime>

namespace svc {

Nanos SystemClock::now() const {
    timespec time{};
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * second + time.tv_nsec;
}

}  // namespace svc
