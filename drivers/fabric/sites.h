// This node's wires to its partner systems. They are TLS 1.3 on plain TCP, at the fabric's address, whichever
// provider the pair uses, and never load libfabric. Events for what goes wrong are raised here.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/reactor.h"
#include "core/socket_address.h"
#include "core/wire.h"

namespace svc::fabric {

class PartnerLink;

// What a partnership's secret is kept and used as: 64 hex digits, the same on both sides. It takes tens of
// milliseconds, to slow down guessing, so never call it on a shard.
std::string stretch_secret(std::string_view secret);

struct SiteIdentity {
    uint64_t id = 0;
    std::string name;
    std::vector<SocketAddress> nodes;  // Their fabric addresses.

    bool operator==(const SiteIdentity&) const = default;
};

struct Partnership {
    uint64_t key = 0;                      // The caller's own name for it.
    std::string stretched_secret;          // From `stretch_secret`.
    std::vector<SocketAddress> addresses;  // Each is dialled.
    uint64_t partner = 0;                  // Its system id. No wire opens while this is 0.
    bool stopped = false;
};

// How dialling a partnership goes: the best that any of its addresses gives, which is the last in this list.
enum class Reach : uint8_t {
    stopped,  // On this side.
    unreachable,
    ourselves,
    another_system,  // It has the secret, but not the id in `Partnership::partner`.
    older_protocol,
    newer_protocol,
    no_partnership,  // On the other side, so far.
    wrong_secret,
    partner_stopped,
    identifying,  // Both have the secret, and one side has yet to be given the other's id.
    connected,
};

struct Contact {
    Reach reach = Reach::unreachable;
    std::string detail;  // Why it is not connected, and what to do; for an admin.
    // Who last proved the secret, unless that was ourselves or another system. Its `nodes` are empty if it
    // was reached at none of them, as through a relay or NAT, where dialling them would fail or go round the
    // relay.
    std::optional<SiteIdentity> partner;

    bool operator==(const Contact&) const = default;
};

struct SitesConfig {
    SocketAddress listen;
    SiteIdentity self;
    // In a cluster, the pair's link, which may hold the port already. It must outlive the `Sites`.
    PartnerLink* link = nullptr;
    // Runs from the run queue, when a partnership's contact has changed.
    std::function<void(uint64_t key, const Contact& contact)> on_contact;
    uint32_t version = Wire::protocol_version;
    Nanos silence_limit = 4 * second;
};

// It is made, used and destroyed on the reactor's thread, or while that does not turn. Receivers are never
// called from inside its calls, and hear nothing of its destruction.
class Sites {
public:
    // Listens. Throws Error.
    Sites(Reactor& reactor, SitesConfig config);
    ~Sites();

    // Before the first partnership. Messages on a topic that has none are dropped.
    void set_receiver(Wire::Topic topic, Wire::Receiver& receiver);
    // When the system's name or nodes change. Partners that are connected are told.
    void set_self(SiteIdentity self);
    // The whole list, as often as is convenient. Wires outlast what does not concern them.
    void set_partnerships(std::vector<Partnership> partnerships);
    // An unknown key is unreachable.
    Contact contact(uint64_t key) const;

private:
    class Exchange;
    std::unique_ptr<Exchange> exchange_;
};

}  // namespace svc::fabric
