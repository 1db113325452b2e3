// All that management stores. Records point to each other by serial, a number that no two objects ever share,
// whatever their kind; 0 points to none. The ids that users see are only labels, and are reused.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "drivers/backend/types.h"
#include "drivers/scsi/server.h"
#include "mgmt/group/record.h"
#include "mgmt/role.h"
#include "mgmt/store.h"
#include "vdisk/plan.h"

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
    uint64_t changes = 0;          // Transactions so far.
    std::string stretched_secret;  // For a partnership that is made without one.
};

// What is true of this node alone, and so never leaves its `state_dir`.
struct LocalFacts {
    static constexpr std::string_view kind = "local";
    static constexpr uint64_t serial = 0;
    std::vector<std::string> srp_ports;  // Addresses, whose places number the ports; empty where vacant.

    uint64_t dirty_cache = 0;  // The ID of the cache that may hold dirty data, or 0 after a clean stop.
    std::string cache_path;
    bool cache_had_ups = false;
    uint64_t cache_floor = 0;  // Tells an old copy of the cache from the current one.
};

// What a node's configuration file says that other nodes list. Its addresses are those that hosts can reach.
struct NodeProfile {
    static constexpr std::string_view kind = "node";
    struct SrpPort {
        bool operator==(const SrpPort&) const = default;

        std::string address;
        uint32_t place = 0;
    };

    bool operator==(const NodeProfile&) const = default;

    uint64_t serial = 0;  // The node's id.
    std::vector<std::string> iscsi;
    std::vector<std::string> iser;
    std::vector<SrpPort> srp;
    uint64_t cache_bytes = 0;
    bool ups = false;
};

struct Mdisk : Object {
    static constexpr std::string_view kind = "mdisk";
    // The mdisk has left its pool, but its label or reservation may still be on the disk.
    bool awaits_release() const { return disk.mode == backend::MdiskMode::unmanaged && held_as != disk.mode; }

    backend::MdiskRecord disk;
    uint64_t pool = 0;
    backend::MdiskMode held_as = backend::MdiskMode::unmanaged;  // Its former mode, while it awaits release.
    uint64_t held_in = 0;                                        // And its former pool.
    bool emptying = false;  // It gives out no space, and leaves its pool once nothing lies on it.
};

struct Pool : Object {
    static constexpr std::string_view kind = "pool";
    uint64_t extent_bytes = 0;
    uint32_t warning = 0;  // The percentage in use at which an event is raised, or 0 for none.
};

inline constexpr uint64_t any_partner = UINT64_MAX;

// Its plan changes whenever its owner reports, so a copy of this record must not be kept across a wait and
// then stored.
struct Vdisk : Object {
    static constexpr std::string_view kind = "vdisk";
    uint64_t bytes() const { return plan.sectors * sector_bytes; }
    const vdisk::CopyPlan& primary() const { return plan.copies.front(); }
    bool has_image() const;
    uint32_t io_group() const { return group::group_of(node); }
    bool may_be_dirty() const { return cached || draining; }

    std::array<uint8_t, 16> uid{};
    vdisk::Plan plan;
    uint64_t snapshot_of = 0;  // The vdisk that it was made as a snapshot of, which may have gone since.
    bool discarded = false;    // It is a snapshot that goes once older ones can do without it.
    // The one partner system that may overwrite and read it as an aux, or `any_partner` while it is blank.
    uint64_t open_to = 0;
    std::vector<Object> heirs;  // The serials and names that copies will have once they are split off.
    bool cached = true;
    uint16_t weight = 100;
    bool corrupt = false;
    bool draining = false;  // It is no longer `cached`, but a cache may still hold writes.

    uint32_t node = 1;       // The preferred one, which also says whose I/O group has it.
    uint64_t tenure = 0;     // Names its stay in that group. At first it is the serial.
    uint32_t moving_to = 0;  // The node of another group that gets it once this group has released it.
    std::vector<std::byte> arrival_state;  // The reservations and mode pages that it brought from the last.
};

// A removed vdisk whose group may still write to it. It keeps its extents and mdisks from any other use.
struct Retiree : Vdisk {
    static constexpr std::string_view kind = "retiree";
    bool keep_data = false;  // Its mdisk is to have every write first.
};

struct FlashMap : Object {
    static constexpr std::string_view kind = "fcmap";
    vdisk::FlashPlan plan;
};

// Its members are the mappings whose `group` is its serial.
struct FlashGroup : Object {
    static constexpr std::string_view kind = "fcconsistgrp";
    bool autodelete = false;  // It goes with its last mapping.
    int64_t start_time = 0;   // Of its last start, for when the mappings have deleted themselves.
};

struct Partnership : Object {
    static constexpr std::string_view kind = "partnership";
    uint64_t system = 0;                 // The partner's id, once it has proved the secret.
    std::vector<std::string> addresses;  // As an admin gave them.
    std::vector<std::string> nodes;      // The addresses that the partner gave.
    std::string stretched_secret;
    uint32_t link_mbits = 0;  // 0 is no limit.
    uint32_t copy_percent = 100;
    bool stopped = false;
    std::array<std::string, 2> links;  // Names that SVC's clients give and expect back.
};

// The labels of a remote copy relationship. Its state is the `replica` in the plan of its vdisk, and it goes
// with that.
struct Relationship : Object {
    static constexpr std::string_view kind = "rcrelationship";
    uint64_t key = 0;
    uint64_t vdisk = 0;
    bool is_master = false;
    // As the partner last named them. They have no serials until it has made its side.
    Object far_vdisk;
    Object far_change_vdisk;
    bool is_migration = false;
};

// Its members are the replicas whose `set` is its key.
struct RemoteGroup : Object {
    static constexpr std::string_view kind = "rcconsistgrp";
    uint64_t key = 0;
    uint64_t partner = 0;
    bool is_master = false;  // While it is empty.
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

struct Throttle : Object {
    static constexpr std::string_view kind = "throttle";
    uint64_t target = 0;  // A vdisk, host, host cluster or pool. Each has one throttle at most.
    uint64_t iops = 0;    // Either limit may be 0, for none.
    uint64_t mib_per_second = 0;
};

// Every system has one user and five groups. These have no record until they are changed.
inline constexpr uint64_t superuser_serial = uint64_t{1} << 62;
inline bool is_built_in(const Object& object) { return object.serial >= superuser_serial; }

struct UserGroup : Object {
    static constexpr std::string_view kind = "usergrp";
    Role role = Role::monitor;
};

struct User : Object {
    static constexpr std::string_view kind = "user";
    uint64_t group = 0;
    std::string password_hash;  // Empty if there is no password, and so no way to log in.
    bool locked = false;
    bool must_change_password = false;
    uint64_t generation = 0;  // A token is good only while this is what it was at the login.
};

// A vdisk's reservations and saved mode pages.
struct DiskState {
    static constexpr std::string_view kind = "diskstate";
    uint64_t serial = 0;  // The vdisk's tenure.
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

std::array<uint8_t, 16> new_uid();
std::string uid_text(const Vdisk& vdisk);

// These exist for each record above. A damaged record throws Error.
template <class T>
StoreChange put(const T& record);
template <class T>
T parse_record(const std::string& text);

template <class T>
std::vector<T> load_all(Store& store) {
    std::vector<T> records;
    for (const std::string& text : store.load(T::kind)) records.push_back(parse_record<T>(text));
    return records;
}

LocalFacts load_local_facts(Store& store);

}  // namespace svc::mgmt
