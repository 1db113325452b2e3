#include "drivers/iscsi/portal.h"

#include <fmt/core.h>

#include "drivers/iscsi/text.h"

namespace svc::iscsi {

PortalGroup::PortalGroup(Transport kind, std::string_view name, uint16_t first_relative_port)
    : transport(kind),
      target_name(lower_case(name)),
      tag(kind == Transport::tcp ? 1 : 2),
      port{scsi::Protocol::iscsi, static_cast<uint16_t>(first_relative_port + tag - 1),
           fmt::format("{},t,0x{:04x}", target_name, tag)} {}

std::string PortalGroup::describe(const SocketAddress& reached) const {
    std::string text;
    append_key(text, "TargetName", target_name);
    for (const SocketAddress& portal : portals) {
        const SocketAddress address = portal.is_wildcard() ? reached.with_port(portal.port()) : portal;
        // Of a wildcard in the other family we know no address that the host could reach.
        if (address.family() == portal.family())
            append_key(text, "TargetAddress", fmt::format("{},{}", address.text(), tag));
    }
    return text;
}

}  // namespace svc::iscsi
