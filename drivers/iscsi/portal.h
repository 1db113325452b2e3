// Where a connection arrived, and all that its login and discovery need to know of the node.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/socket_address.h"
#include "drivers/iscsi/negotiation.h"
#include "drivers/scsi/transport.h"

namespace svc::iscsi {

// The portals of one transport, which are one SCSI target port.
struct PortalGroup {
    PortalGroup(Transport kind, std::string_view name, uint16_t first_relative_port);

    // The answer to SendTargets, for a host that has reached us at `reached`.
    std::string describe(const SocketAddress& reached) const;

    Transport transport;
    std::string target_name;  // In lower case.
    uint16_t tag;
    scsi::TargetPort port;
    std::vector<SocketAddress> portals;
};

struct Endpoints {
    const PortalGroup& group;
    SocketAddress local;
    SocketAddress peer;
};

}  // namespace svc::iscsi
