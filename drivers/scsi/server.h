// The SCSI layer as management sees it: which disks there are, which hosts may see them, and who is logged
// in. Every call is made on the shard. Each `done` runs from the run queue, exactly once. Management checks
// its own rules first: naming a disk, host or LUN that is not there, or adding one that is, is a bug.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/block_device.h"
#include "core/buffer_source.h"
#include "core/meter.h"
#include "core/shard.h"
#include "drivers/scsi/throttle.h"
#include "drivers/scsi/transport.h"

namespace svc::scsi {

inline constexpr uint32_t max_lun = 16383;  // The most that flat addressing can name.
inline constexpr size_t max_candidates = 256;
inline constexpr uint32_t default_max_commands = 8192;

// Each node is one target port group, whose number is the node's. Its relative ports are its own 255.
constexpr uint16_t first_relative_port(uint32_t node) { return static_cast<uint16_t>((node - 1) * 256 + 1); }
constexpr uint16_t node_of_port(uint16_t relative_port) { return relative_port / 256 + 1; }
inline constexpr uint16_t max_ports_per_node = 255;

// Keeps each disk's reservations and saved mode pages.
class StateStore {
public:
    // Replaces the disk's state, which is opaque bytes. `done(true)` means that it is durable, and
    // `done(false)` that the old one still stands. It runs on the shard, never inside this call. A disk has
    // one save under way at most, and `remove_disk` waits for it.
    virtual void save(uint64_t disk_serial, std::vector<std::byte> state, CallbackOf<bool> done) = 0;

protected:
    ~StateStore() = default;
};

struct DiskConfig {
    uint64_t serial = 0;
    std::array<uint8_t, 16> uid{};  // NAA 6.
    uint32_t block_bytes = 512;     // Or 4096.
    // Both must last until `remove_disk` is done. An offline device may be added: hosts see it as not ready.
    BlockDevice* device = nullptr;
    BufferSource* buffers = nullptr;
    std::vector<std::byte> saved_state;  // What the store last made durable; empty for a new disk.
};

struct HostPort {
    Protocol protocol;
    std::string name;  // As in `InitiatorPort`.

    auto operator<=>(const HostPort&) const = default;
};

struct HostConfig {
    uint64_t serial = 0;
    std::vector<HostPort> ports;  // None may belong to another host.
    ChapSecrets chap;
};

struct Login {
    uint64_t host_serial;
    InitiatorPort initiator;
    TargetPort port;
};

// A port that was refused because no host has it.
struct Candidate {
    HostPort port;
    std::string address;
    uint64_t attempts;
    Nanos last_seen;  // On the shard's clock.
};

struct Registrant {
    InitiatorPort initiator;
    uint16_t relative_port;
    uint64_t key;  // 0 for the holder of a RESERVE.
    bool holder;
};

struct ReservationView {
    // "none", "reserve" (the older command), "write_exclusive" or "exclusive_access"; the last two may end in
    // "_registrants_only" or "_all_registrants".
    std::string type;
    std::vector<Registrant> registrants;
};

struct Inventory;

class Server final : public Target {
public:
    using Done = std::function<void()>;

    // `parameter_buffers` gives write leases for all data that is not a disk's, and holds at least 1 MiB.
    Server(Shard& shard, BufferSource& parameter_buffers, StateStore& store, std::string node_name,
           uint32_t max_commands = default_max_commands);
    // Close every nexus and remove every disk first, unless the shard will never turn again.
    ~Server();

    // This node's own. A router learns the partner's.
    void add_port(const TargetPort& port);

    // Throws `Error`, and adds nothing, if the saved state is damaged or from a newer version.
    void add_disk(const DiskConfig& config);
    // Unmaps it from every host at once. Done when nothing here uses its device or buffers any more; only
    // then may its serial be added again.
    void remove_disk(uint64_t serial, Done done);
    // On a node that does not own the disk: what the owner has stored, or no bytes for the defaults. Throws
    // as `add_disk` does, and then changes nothing.
    void replace_saved_state(uint64_t serial, std::span<const std::byte> state);
    // Call these once the device reports the change. Hosts get a unit attention.
    void disk_resized(uint64_t serial);
    void disk_cache_mode_changed(uint64_t serial);

    // Adds a host or replaces its ports and secrets. Logins of a port that it no longer has lose their tasks
    // and LUNs at once, and are evicted.
    void set_host(const HostConfig& config);
    // The same for all its ports, and unmaps its LUNs. Done when its tasks have ended.
    void remove_host(uint64_t serial, Done done);

    // A host sees a disk at one LUN at most.
    void map(uint64_t host_serial, uint32_t lun, uint64_t disk_serial);
    // The LUN is gone, and free for another disk, at once. Done when the host's tasks on it have ended.
    void unmap(uint64_t host_serial, uint32_t lun, Done done);
    // A LUN whose disk is another shard's. It is listed by REPORT LUNS, and announced like any other.
    void map_elsewhere(uint64_t host_serial, uint32_t lun);
    void unmap_elsewhere(uint64_t host_serial, uint32_t lun);

    // These replace all its throttles, for the commands that are waiting too. It need not be there, and they
    // stay when it goes.
    void throttle_disk(uint64_t serial, Throttles throttles);
    void throttle_host(uint64_t serial, Throttles throttles);

    // Of the commands that have run here.
    void add_disk_meters(MeterSums& sums) const;
    void add_host_meters(MeterSums& sums) const;
    // By relative id, with the partner's ports.
    const std::map<uint16_t, Meter>& port_meters() const;

    std::vector<Login> logins() const;
    std::vector<Login> logins(uint64_t host_serial) const;
    // The most recent first.
    std::vector<Candidate> candidates() const;
    ReservationView reservations(uint64_t disk_serial) const;
    // Drops every registration and reservation. `done(false)`: the store failed, and nothing has changed.
    void clear_reservations(uint64_t disk_serial, std::function<void(bool)> done);

    std::optional<ChapSecrets> recognize(const InitiatorPort& initiator, std::string_view address) override;
    Nexus* open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) override;

private:
    friend class Router;
    std::unique_ptr<Inventory> inventory_;
};

}  // namespace svc::scsi
