#include "tests/relay/tunnel.h"

#include "tests/relay/cable.h"

namespace svc::relay {
namespace {

// Or the start of a long burst would wait until its end had been sent.
constexpr size_t packet_bytes = size_t{32} * 1024;

}  // namespace

Tunnel::Tunnel(Cable& its_cable, FileDescriptor caller)
    : cable(its_cable), host(std::move(caller)), server(connect_to(cable.array_port)) {}

void Tunnel::carry(Stream& from) {
    Stream& to = &from == &host ? server : host;
    Wire& wire = &from == &host ? cable.to_array : cable.to_host;
    const auto arrived = from.receive_bytes();
    if (!arrived) return wire.send(0, [self = shared_from_this(), &to] { to.close(); });
    cable.counts["tunnelled_bytes"] += arrived->size();
    for (auto rest = *arrived; !rest.empty();) {
        const auto packet = rest.first(std::min(rest.size(), packet_bytes));
        wire.send(packet.size(), [self = shared_from_this(), &to,
                                  bytes = Bytes(packet.begin(), packet.end())] { to.send_bytes(bytes); });
        rest = rest.subspan(packet.size());
    }
}

}  // namespace svc::relay
