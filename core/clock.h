// Time reaches the logic only through this interface, so that tests can supply their own.
#pragma once

#include <cstdint>

namespace svc {

// A duration, or an instant counted from an arbitrary start. Plain numbers keep <chrono> out of every file.
using Nanos = int64_t;
inline constexpr Nanos microsecond = 1000;
inline constexpr Nanos millisecond = 1000 * microsecond;
inline constexpr Nanos second = 1000 * millisecond;

class Clock {
public:
    virtual ~Clock() = default;
    virtual Nanos now() const = 0;
};

// CLOCK_BOOTTIME, which goes on counting through a suspend.
class SystemClock final : public Clock {
public:
    Nanos now() const override;
};

}  // namespace svc
