#pragma once

#include <catch2/catch.hpp>
#include <set>

#include "tests/support/scsi_requests.h"
#include "tests/support/scsi_rig.h"

namespace svc::test::requests {

using Function = scsi::TaskManagement::Function;
using Result = scsi::TaskManagement::Result;
using scsi::TaskAttribute;

enum ReservationType : uint8_t {
    write_exclusive = 1,
    exclusive_access = 3,
    write_exclusive_registrants_only = 5,
    exclusive_access_registrants_only = 6,
    write_exclusive_all_registrants = 7,
    exclusive_access_all_registrants = 8,
};

inline constexpr uint8_t fua = 0x08;
inline constexpr uint8_t unmap_bit = 0x08;

// Sectors that all differ.
inline std::string numbered(size_t sectors) {
    std::string data;
    for (size_t i = 0; i < sectors; ++i) data += fmt::format("{:<512}", i);
    return data;
}

}  // namespace svc::test::requests
