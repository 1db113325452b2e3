// The geometry, speeds and load that a seed has drawn. Its faults are the nemesis's.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "drivers/backend/types.h"

namespace svc::sim {

inline constexpr uint64_t system_id = 0x5100;

// Nodes 1 and 2 are at places 0 and 1.
constexpr uint32_t place_of(uint32_t node) { return node - 1; }

struct Plan {
    enum class Disks : uint8_t { scsi, scsi_without_abort, files };

    static Plan draw();
    std::string describe() const;

    Nanos lease = 0;
    bool mixed_leases = false;
    bool ups = false;
    std::array<uint64_t, 2> cache_bytes{};
    std::array<int64_t, 2> drift{};  // In millionths.
    Nanos sloth = 0;                 // How late a turn may come.

    Disks disks = Disks::scsi;
    bool keeps_ports = false;  // As with the kernel's paths, each login of a path is the same initiator port.
    uint32_t mdisks = 0;
    uint32_t pools = 0;
    uint32_t cables = 0;  // From each node.
    uint64_t extent_sectors = 0;
    uint32_t vdisks = 0;
    uint64_t vdisk_sectors = 0;  // About.
    backend::Timeouts timeouts;

    // The most that each takes when all is well.
    Nanos array_delay = 0;
    Nanos link_delay = 0;
    Nanos etcd_delay = 0;
    Nanos configuration_delay = 0;
    Nanos store_delay = 0;
    Nanos host_delay = 0;
    uint32_t link_room = 0;

    bool heavy = false;  // Enough large writes to fill a cache.
    bool reservations = false;
};

}  // namespace svc::sim
