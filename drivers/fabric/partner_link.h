// The Link to the partner, on libfabric.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "core/link.h"
#include "core/reactor.h"
#include "core/socket_address.h"

namespace svc::fabric {

struct LinkConfig {
    SocketAddress listen;
    std::string provider;  // "tcp" or "verbs".
    std::string cluster;
    uint64_t system_id = 0;
    std::array<std::byte, 32> secret{};
    uint32_t node = 0;
};

// It is made, used and destroyed on the reactor's thread, or while that does not turn.
class PartnerLink final : public Link {
public:
    // Loads libfabric and listens. Throws Error.
    PartnerLink(Reactor& reactor, LinkConfig config);
    ~PartnerLink() override;

    // Only this node is let in. The lower id dials, once it knows the address. A connection outlasts a change
    // of address, but not one of `node`.
    void set_partner(uint32_t node, std::optional<SocketAddress> address);

    // Gives `take` the sockets of partner systems that call this port, or stops that if it is empty. False if
    // the provider does not hold the TCP port.
    bool share_port(std::function<void(FileDescriptor socket)> take);

    void set_receiver(Receiver& receiver) override;
    WaitChannel& room() override;
    void send(Topic topic, std::span<const std::byte> header, PageSpan data) override;
    void disconnect() override;

private:
    struct Parts;
    std::unique_ptr<Parts> parts_;
};

}  // namespace svc::fabric
