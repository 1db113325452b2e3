// Lets both nodes of a pair serve every disk. The owner runs all of a disk's commands; the other node passes
// whole tasks to it. docs/scsi.md has the rules. Every call is made on the shard, and each `done` runs from
// the run queue, exactly once.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "core/lease.h"
#include "core/link.h"
#include "drivers/scsi/server.h"

namespace svc::scsi {

class Pair;

class Router final : public Target {
public:
    enum class Route : uint8_t {
        unavailable,  // INQUIRY, REPORT LUNS and their like answer; the rest sends the host to another path.
        hold,         // Tasks wait, and can be aborted. After `patience` they are answered as above.
        local,        // Acts as `hold` while the lease has lapsed.
        partner,      // Acts as `hold` while there is no session.
    };

    struct Options {
        uint32_t node = 0;
        uint32_t partner = 0;
        Nanos patience = 0;
    };

    // Make it before the first login. Its work ends with the server, which uses the other arguments for as
    // long as the shard turns. `forward_buffers` gives write leases, of 2 MiB or more in all.
    Router(Shard& shard, Server& server, Link& link, Lease& lease, BufferSource& forward_buffers,
           const Options& options);

    // Held tasks then run, go to the partner or, if they came from it, go back. A disk starts `unavailable`
    // each time that it is added; the route of one that is not in the server is ignored.
    void set_route(uint64_t disk_serial, Route route);

    // Both sides call it, each before the other's messages reach its router, and not while a close is under
    // way.
    void open_session();
    // The connection is gone. Done once the partner's tasks and logins have ended here. Ours that were there
    // are held again if that is safe, and else get an answer that hosts retry. Valid with no session.
    void close_session(std::function<void()> done);
    // False if it is malformed.
    bool on_message(std::span<const std::byte> message);

    // The route becomes `hold`. Done once no task or save works on the disk, which may have been removed.
    void quiesce(uint64_t disk_serial, std::function<void()> done);
    // After `quiesce`, just before the partner is told to take the disk: sends all that the saved state
    // lacks.
    void hand_over(uint64_t disk_serial);

    std::optional<ChapSecrets> recognize(const InitiatorPort& initiator, std::string_view address) override;
    Nexus* open_nexus(const InitiatorPort& initiator, const TargetPort& port, Callback evict) override;

private:
    Server& server_;
    Pair& pair_;
};

}  // namespace svc::scsi
