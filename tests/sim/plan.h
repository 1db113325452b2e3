// The geometry, speeds and load that a seed has drawn. Its faults are the nemesis's.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "drivers/backend/types.h"
#include "vdisk/mdisk_layout.h"

namespace svc::sim {

inline constexpr uint64_t system_id = 0x5100;
inline constexpr uint64_t disk_sectors = 96 * vdisk::mib_sectors;

// Nodes 1 and 2 are at places 0 and 1.
constexpr uint32_t place_of(uint32_t node) { return node - 1; }

struct Plan {
    enum class Disks : uint8_t { scsi, scsi_without_abort, files };

    static Plan draw();
    // The same, with room for thin vdisks, FlashCopy, mirrors and migration.
    static Plan draw_layered();
    std::string describe() const;

    // Of an mdisk, or of the cache's share for a vdisk.
    uint64_t pool_of(uint64_t serial) const { return 1 + (serial - 1) % pools; }
    // Images come after the managed mdisks.
    bool is_image(uint64_t mdisk) const { return mdisk > mdisks; }
    vdisk::MdiskLayout layout() const { return vdisk::MdiskLayout::plan(disk_sectors, extent_sectors); }

    Nanos lease = 0;
    bool mixed_leases = false;
    bool ups = false;
    std::array<uint64_t, 2> cache_bytes{};
    std::array<int64_t, 2> drift{};  // In millionths.
    Nanos sloth = 0;                 // How late a turn may come.

    Disks disks = Disks::scsi;
    bool keeps_ports = false;  // As with the kernel's paths, each login of a path is the same initiator port.
    uint32_t mdisks = 0;
    uint32_t images = 0;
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

    bool layered = false;
    bool remote = false;        // It is one of two systems, whose commands and hosts are `tests/sim/remote*`.
    bool single = false;        // There is one node, and no cluster.
    bool vast = false;          // Every copy is thin, and large enough for its map to have several pages.
    uint64_t thin_odds = 0;     // Against a copy's being thin, or 0.
    uint64_t free_extents = 0;  // What ballast leaves of each mdisk, once the first vdisks are made.
};

}  // namespace svc::sim
