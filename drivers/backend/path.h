// One way to reach a disk. All above this interface runs on a Shard alone, and so under test on fake paths.
#pragma once

#include <string>
#include <vector>

#include "core/lease.h"
#include "core/task.h"
#include "drivers/backend/command.h"

namespace svc::backend {

inline constexpr Outcome path_closed{Severity::lost, "the path is closed"};
inline constexpr Outcome lease_lapsed{Severity::lapsed, "the node's lease has run out"};

// The ALUA state of a path's port, best first.
enum class Access : uint8_t { optimized, non_optimized, standby, unavailable };

struct Limits {
    uint32_t block_sectors = 1;
    uint64_t transfer_sectors = max_io_sectors;
    uint64_t zero_sectors = 0;  // 0: zeros must be written as data.
    uint64_t discard_sectors = 0;
    uint32_t unmap_granularity_sectors = 0;
};

struct DiskInfo {
    bool usable() const { return access <= Access::non_optimized; }

    std::string identity;
    std::string fingerprint;  // Differs between a disk and its copy. Empty if there is no way to tell.
    std::string controller;
    bool scsi = false;  // Only a SCSI disk has several paths, or needs fencing.
    bool has_reservations = false;
    bool is_vdisk = false;  // Served by an svcnode.
    Access access = Access::optimized;
    // The rest is known only while it is `usable`.
    uint64_t sectors = 0;
    Limits limits;
    std::vector<uint64_t> actuator_starts;  // Empty if there is one.
    bool keeps_port = false;       // Each login is the same initiator port, and so the same registration.
    bool answers_aborted = false;  // It is known never to end a command without a word.
};

// The values are those of PERSISTENT RESERVE OUT. The type is always Write Exclusive, All Registrants.
enum class ReserveAction : uint8_t { reserve = 1, clear = 3, preempt = 4, preempt_and_abort = 5, enrol = 6 };

class Path {
public:
    virtual ~Path() = default;

    // Connects, for reading only.
    virtual Task<Outcome> open() = 0;
    // Ends what is in flight as soon as its buffers are free.
    virtual void close() = 0;
    // After `close`, once nothing is in flight. Gives up any claim.
    virtual Task<> release() { co_return; }
    virtual Task<Outcome> identify(DiskInfo& info) = 0;
    // A cheap sign of life. `attention` if what `identify` found may have changed.
    virtual Task<Outcome> check() = 0;
    // Allows writing, and shuts out other programs on this machine.
    virtual Task<Outcome> claim() = 0;
    // The range is in whole blocks and within the limits. A write is stable when it ends well.
    virtual void submit(Command& command) = 0;
    // Makes stable whatever anyone has written to the disk.
    virtual Task<Outcome> flush() = 0;
    // What it shares with other paths: an adapter, a target port. Known once it is open.
    virtual std::vector<std::string> links() const = 0;

    // For other disks only. Waits for the writes of that node, if its process has died on this machine.
    virtual Task<Outcome> outlast(uint32_t /*node*/) { co_return Outcome{}; }

    // For SCSI disks only.
    virtual Task<Outcome> read_keys(std::vector<uint64_t>& /*keys*/) { return unsupported(); }
    virtual Task<Outcome> reserve(ReserveAction /*action*/, uint64_t /*key*/, uint64_t /*action_key*/) {
        return unsupported();
    }
    // Ends every command that the logical unit holds, from any path.
    virtual Task<Outcome> reset() { return unsupported(); }
    // Ends those of this login. They need not be answered.
    virtual Task<Outcome> abort_own() { return unsupported(); }
    // Fetches an attention, if one is pending.
    virtual Task<Outcome> poke() { return unsupported(); }
    // Asks the array to make this standby port active.
    virtual Task<Outcome> activate() { return unsupported(); }

    // Runs if it is found dead, with or without a command in flight.
    CallbackOf<const Outcome&> on_lost;
    // Runs if one of the tasks above meets an attention and asks again: the disk may be another by now.
    CallbackOf<const Outcome&> on_attention;
    // In a cluster. A path that holds a change back, or repeats it, looks here again before it sends.
    const Lease* lease = nullptr;

protected:
    bool may_change() const { return !lease || lease->valid(); }

private:
    static Task<Outcome> unsupported() { co_return Outcome{Severity::unsupported, "not a SCSI disk"}; }
};

}  // namespace svc::backend
