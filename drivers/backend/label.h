// The label in the first sector of a managed mdisk. It is written once, so it cannot be torn later.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace svc::backend {

struct Label {
    enum class State : uint8_t { absent, damaged, newer, valid };

    static Label parse(std::span<const std::byte> sector);
    void store(std::span<std::byte> sector) const;

    State state = State::absent;
    uint64_t system_id = 0;
    uint64_t serial = 0;
    uint64_t extent_bytes = 0;
    uint64_t sectors = 0;
};

}  // namespace svc::backend
