// Gets a connection to the partner and keeps one: dials or lets in, by the handshake, and tells the receiver.
#pragma once

#include "core/state_machine.h"
#include "drivers/fabric/address_probe.h"
#include "drivers/fabric/channel.h"
#include "drivers/fabric/handshake.h"
#include "drivers/fabric/switchboard.h"

namespace svc::fabric {

struct ConnectorTable {
    SVC_MACHINE("partner_link", (idle, resolving, asking, proving, accepting, connected),
                (resolve, ask, challenged, let_in, established, end))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {idle, resolve, resolving},
            {idle, ask, asking},
            {idle, let_in, accepting},
            {resolving, ask, asking},
            {resolving, end, idle},
            {asking, challenged, proving},
            {asking, end, idle},
            {proving, established, connected},
            {proving, end, idle},
            {accepting, established, connected},
            {accepting, end, idle},
            {connected, end, idle},
        });
    }
};

class Connector final : private Switchboard::Owner, private Channel::Owner {
public:
    // Throws Error.
    Connector(Reactor& reactor, Provider& provider, Credentials credentials);
    ~Connector() { wait_cancel(loss_); }

    Channel& channel() { return channel_; }
    Lobby* lobby() { return switchboard_.lobby(); }
    void set_receiver(Link::Receiver& receiver) { receiver_ = &receiver; }
    void set_partner(uint32_t node, const std::optional<SocketAddress>& address);
    void disconnect();

private:
    using State = ConnectorTable::State;
    using Event = ConnectorTable::Event;

    void on_request(fi_info& request, std::span<const std::byte> data) override;
    void on_established(const fid* endpoint, std::span<const std::byte> data) override;
    void on_ended(const fid* endpoint, std::string_view reason) override;
    void on_message(Link::Topic topic, std::span<const std::byte> message) override;
    void on_broken(std::string_view reason, bool damaged) override;

    bool dials() const { return credentials_.node < credentials_.partner; }
    bool is_current(const fid* endpoint) const;
    void advance(Event event);
    void dial_after(Nanos delay);
    void dial();
    void call(Event event, const Nonce& challenge);
    void let_in(fi_info& request, const Greeting& greeting);
    void begin();
    void end();
    void fail(std::string_view reason);
    void report(const Refusal& refusal, const std::string& peer);

    Reactor& reactor_;
    Shard& shard_;
    Provider& provider_;
    Credentials credentials_;
    std::optional<SocketAddress> address_;
    Link::Receiver* receiver_ = nullptr;
    Channel channel_;
    Switchboard switchboard_;

    StateMachine<ConnectorTable> machine_;
    Timer timer_;  // Until the next dial, or the end of our patience with this step.
    WaitEntry loss_;
    std::optional<AddressProbe> probe_;
    Owned<fid_ep> asker_;
    Nonce nonce_{};  // This dial's, or the listener's challenge.

    bool failure_logged_ = false;
    std::array<Nanos, Refusal::kinds> quiet_until_{};
};

}  // namespace svc::fabric
