// One system's hosts, as they use a replicated group. They send chains of commands, each only once the one
// before it has ended, so that a later write depends on an earlier one of any member.
#pragma once

#include <optional>

#include "tests/sim/remote_timeline.h"
#include "tests/sim/site.h"
#include "tests/support/scsi_command.h"

namespace svc::sim {

class RemoteHosts {
public:
    enum class Mode : uint8_t { quiet, writing, refused };

    RemoteHosts(Site& site, const std::vector<uint64_t>& vdisks, Timeline& timeline);

    void begin_chain(uint32_t commands);
    bool idle() const;
    // These let the world run, and try until they succeed. A FlashCopy's target that stops gives no image.
    void flush();
    std::optional<Image> read(const std::vector<uint64_t>& vdisks);

    Mode mode = Mode::quiet;
    std::vector<uint32_t> sizes;  // Of the members, as the hosts know them.
    // Runs in that node's process.
    std::function<void(Node&)> on_acknowledged = [](Node&) {};

private:
    class Command;

    Command* send(uint64_t vdisk, test::ScsiRequest request, std::function<void(const Command&)> done);
    const Command* insist(uint64_t vdisk, const test::ScsiRequest& request);
    void write(uint32_t member, const Action& next);

    Site& site_;
    const std::vector<uint64_t>& vdisks_;
    Timeline& timeline_;
    std::vector<Command*> pending_;
};

}  // namespace svc::sim
