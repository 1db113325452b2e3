// Listens, and reads the provider's queue of connection events.
#pragma once

#include <deque>
#include <optional>

#include "core/reactor.h"
#include "drivers/fabric/lobby.h"
#include "drivers/fabric/provider.h"

namespace svc::fabric {

class Switchboard {
public:
    // For each step of making a connection.
    static constexpr Nanos patience = 2 * second;

    class Owner {
    public:
        // It must pass the request to fi_accept, `answer` or `reject`.
        virtual void on_request(fi_info& request, std::span<const std::byte> data) = 0;
        virtual void on_established(const fid* endpoint, std::span<const std::byte> data) = 0;
        virtual void on_ended(const fid* endpoint, std::string_view reason) = 0;

    protected:
        ~Owner() = default;
    };

    // Throws Error.
    Switchboard(Reactor& reactor, Provider& provider, Owner& owner);
    ~Switchboard();

    // Only the tcp provider has one.
    Lobby* lobby() { return lobby_ ? &*lobby_ : nullptr; }
    // An endpoint that is only good for its connection data: what arrives on it is never read. Throws Error.
    Owned<fid_ep> open_deaf_endpoint(fi_info& route);
    // Accepts with `data`, and hangs up. The verbs provider leaks an id for each request that it rejects so.
    void answer(fi_info& request, std::span<const std::byte> data);
    // Frees a request, once the endpoint that was made for it is closed.
    void reject(fi_info& request);

private:
    struct Answered {
        Owned<fid_ep> endpoint;
        Nanos deadline;
    };

    void on_ready();
    bool read_event();
    void read_failure();
    bool hang_up(const fid* endpoint);
    void expire_answered();

    Shard& shard_;
    Provider& provider_;
    Owner& owner_;
    Owned<fid_cq> unread_queue_;
    Owned<fid_pep> listener_;
    std::optional<Lobby> lobby_;
    std::deque<Answered> answered_;  // Oldest first.
    Timer expiry_;
    Timer again_;
    Watch watch_;
};

}  // namespace svc::fabric
