// All that management stores. Records point to each other by serial, a number that no two objects ever share,
// whatever their kind; 0 points to none. The ids that users see are only labels, and are reused.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "drivers/backend/types.h"
#include "drivers/scsi/server.h"
#include "mgmt/store.h"
#include "vdisk/placement.h"

namespace svc::mgmt {

struct Object {
    uint64_t serial = 0;
    uint32_t id = 0;
    std::string name;
};

struct System {
    static constexpr std::string_view kind = "system";
    static constexpr uint64_t serial = 0;
    uint64_t id = 0;
    uint64_t next_serial = 1;
    uint64_t changes = 0;                // Transactions so far.
    std::vector<std::string> srp_ports;  // Addresses, whose places number the ports; empty where vacant.

    uint64_t dirty_cache = 0;  // The ID of the cache that may hold dirty data, or 0 after a clean stop.
    std::string cache_path;
    bool cache_had_ups = false;
};

struct Mdisk : Object {
    static constexpr std::string_view kind = "mdisk";
    // The mdisk has left its pool, but its label or reservation may still be on the disk.
    bool awaits_release() const { return disk.mode == backend::MdiskMode::unmanaged && held_as != disk.mode; }

    backend::MdiskRecord disk;
    uint64_t pool = 0;
    backend::MdiskMode held_as = backend::MdiskMode::unmanaged;  // Its former mode, while it awaits release.
};

struct Pool : Object {
    static constexpr std::string_view kind = "pool";
    uint64_t extent_bytes = 0;
};

struct Vdisk : Object {
    static constexpr std::string_view kind = "vdisk";
    uint64_t bytes() const { return placement.sectors * sector_bytes; }

    uint64_t pool = 0;
    std::array<uint8_t, 16> uid{};
    uint64_t image_mdisk = 0;  // If it has one, its placement gives only its sizes.
    vdisk::Placement placement;
    bool cached = true;
    uint16_t weight = 100;
    bool corrupt = false;
};

struct Host : Object {
    static constexpr std::string_view kind = "host";
    std::vector<scsi::HostPort> ports;
    scsi::ChapSecrets chap;
    uint64_t cluster = 0;
};

struct HostCluster : Object {
    static constexpr std::string_view kind = "hostcluster";
};

struct Mapping {
    static constexpr std::string_view kind = "mapping";
    uint64_t serial = 0;
    uint64_t owner = 0;  // A host or a host cluster.
    uint64_t vdisk = 0;
    uint32_t lun = 0;
};

// A vdisk's reservations and saved mode pages.
struct DiskState {
    static constexpr std::string_view kind = "diskstate";
    uint64_t serial = 0;  // The vdisk's.
    std::vector<std::byte> bytes;
};

struct Event {
    static constexpr std::string_view kind = "event";
    bool unfixed() const { return alert && !fixed && !expired; }

    uint64_t serial = 0;  // The sequence number; events are counted apart from objects.
    uint32_t id = 0;
    bool alert = false;
    bool fixed = false;
    bool expired = false;
    std::string object_type;
    Object object;  // As it was then.
    int64_t first_time = 0;
    int64_t last_time = 0;
    uint64_t count = 1;
    std::string description;
};

std::string uid_text(const Vdisk& vdisk);

// These exist for each record above. A damaged record throws Error.
template <class T>
StoreChange put(const T& record);
template <class T>
std::vector<T> load_all(Store& store);

}  // namespace svc::mgmt
