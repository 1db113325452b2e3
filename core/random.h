// Randomness reaches the logic only through this interface, so that a seed can replay a test.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace svc {

class Random {
public:
    virtual ~Random() = default;
    virtual void fill(std::span<std::byte> bytes) = 0;

    uint64_t next() {
        uint64_t value = 0;
        fill(std::as_writable_bytes(std::span(&value, 1)));
        return value;
    }
};

// The kernel's generator: fit for identities and secrets, and for any thread.
class SystemRandom final : public Random {
public:
    void fill(std::span<std::byte> bytes) override;
};

}  // namespace svc
