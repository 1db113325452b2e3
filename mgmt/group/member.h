// A node's part in its I/O group: all that a node in a cluster has on its shard and a single node has not. It
// reaches the world only through interfaces, so the simulator runs it as it is. docs/cluster.md has the
// protocol.
//
// To start: construct; make the SCSI server on `states()`; `attach`; add the vdisks; `start`. The transports
// are given `target()`. Hosts and mappings go straight to the server.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "core/lease.h"
#include "core/link.h"
#include "drivers/scsi/server.h"
#include "mgmt/group/arbiter.h"
#include "mgmt/group/environment.h"
#include "vdisk/custody.h"

namespace svc::cache {
class Cache;
class Volume;
}  // namespace svc::cache

namespace svc::group {

struct Options {
    uint32_t node = 0;
    uint64_t cache_id = 0;
    Nanos lease = 2 * second;
    bool ups = false;
};

struct Surroundings {
    Shard& shard;
    Lease& lease;  // The back end's too.
    Link& link;
    Arbiter& arbiter;
    Environment& environment;
    cache::Cache& cache;  // Made for a pair. The member recovers it.
    // This node's own disk, by tenure or `marks_key`. An empty state erases. Saves end in the order in which
    // they began.
    scsi::StateStore& local_states;
};

struct VdiskConfig {
    // Its saved state is the one that it came to this group with, if any.
    scsi::DiskConfig disk;
    // Names its stay in this group: its serial at first, and a new number from the same series with each
    // move.
    uint64_t tenure = 0;
    uint32_t preferred_node = 0;
    cache::Volume* volume = nullptr;
    vdisk::Custody* layers = nullptr;  // Those under the cache, if any. They must outlast `remove_vdisk`.
};

enum class Standing : uint8_t {
    waiting,  // For the arbiter, or for a partner whose cache it needs.
    joining,  // Catching up, or taking vdisks over or back.
    online,
    leaving,
};

class Member {
public:
    // `stored` is what `local_states` holds.
    Member(const Surroundings& surroundings, const Options& options, States stored);
    // Only if the shard will never turn again.
    ~Member();

    scsi::StateStore& states();
    void attach(scsi::Server& server);
    scsi::Target& target();
    // Blocks while it checks the cache's pages.
    void start();

    // Adds it to the server too.
    void add_vdisk(VdiskConfig config);
    void set_preferred_node(uint64_t serial, uint32_t node);
    // The vdisk is to leave the group. It is gone from the server at once, with its mappings. Whichever node
    // owns it, now or later, then drains it or throws its dirty data away, and reports `on_released`. A
    // second call may give up on the data.
    void retire_vdisk(uint64_t serial, bool keep_data);
    // Once a release is on record, retired here or not. Its volume may be removed when `done` runs, which
    // waits for neither the partner nor the arbiter.
    void remove_vdisk(uint64_t serial, std::function<void()> done);

    // As in `vdisk::Steward`, from the vdisk's claim until it has been deactivated for the last time.
    std::vector<std::byte> marks_of(uint64_t serial) const;
    void save_marks(uint64_t serial, std::vector<std::byte> marks, CallbackOf<bool> done);

    // A planned stop, in two steps. `hand_over` gives every vdisk to the partner while hosts go on; it is
    // done at once if there is none, and gives up if the back end cannot take the data. Log the hosts out,
    // then `leave`. `done(false)`: the group may still need this cache, so dump it.
    void hand_over(std::function<void()> done);
    void leave(std::function<void(bool)> done);

    Standing standing() const;
    // Why it is not online, or that it is without its partner; else empty.
    std::string_view detail() const;
    // Writes are in two caches, and either node could go on alone.
    bool paired() const;
    // As far as this node knows; 0 if neither does.
    uint32_t owner_of(uint64_t serial) const;

private:
    class Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::group
