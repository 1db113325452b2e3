// The channel machine: one RDMA connection of a nexus, from its login until the last of its requests is free.
// Whatever a host does wrong here ends this channel and no other.
#pragma once

#include <memory>
#include <span>

#include "core/state_machine.h"
#include "drivers/rdma/connection.h"
#include "drivers/scsi/transport.h"
#include "drivers/srp/credits.h"
#include "drivers/srp/login.h"
#include "drivers/srp/server.h"

namespace svc::srp {

class Nexus;
class Request;

struct ChannelTable {
    SVC_MACHINE("srp_channel", (login_wait, open, flush_wait, request_wait, closed),
                (accept, refuse, end, flushed, drained))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {login_wait, accept, open},
            {login_wait, refuse, closed},
            {open, end, flush_wait},
            {flush_wait, flushed, request_wait},
            {request_wait, drained, closed},
        });
    }
};

class Channel final : private rdma::Connection::Owner {
public:
    Channel(Resources& resources, Counters& counters, std::unique_ptr<rdma::Connection> connection,
            Login login);

    // For its nexus. If `accept` fails, the login has been refused.
    bool accept(Nexus& owner, scsi::Nexus& nexus, OlderChannels older);
    void refuse(const Refusal& refusal);
    void log_out(LogoutReason reason);
    void abort_requests();
    bool is_open() const { return machine_.in(State::open); }
    const Login& login() const { return login_; }

    // For its requests.
    Shard& shard() { return shard_; }
    Resources& resources() { return resources_; }
    Counters& counters() { return counters_; }
    rdma::Connection& connection() { return *connection_; }
    scsi::Nexus& nexus() { return *nexus_; }
    CreditWindow& credits() { return credits_; }
    void begin_management() { ++managing_; }
    void end_management() { --managing_; }
    void on_violation(const char* what, LogoutReason reason = LogoutReason::unspecified);
    void free(Request& request);

private:
    using State = ChannelTable::State;
    using Event = ChannelTable::Event;

    void on_message(std::span<const std::byte> message) override;
    void on_broken(const char* why) override;
    void start_request(Type type, std::span<const std::byte> message);
    void send_notice(Type type, uint32_t value);
    void return_credits();
    void disconnect();
    void finish_if_drained();

    Resources& resources_;
    Shard& shard_;
    Counters& counters_;
    std::unique_ptr<rdma::Connection> connection_;
    Login login_;
    StateMachine<ChannelTable> machine_;
    Nexus* owner_ = nullptr;
    scsi::Nexus* nexus_ = nullptr;

    CreditWindow credits_;
    List<Request> requests_;
    uint32_t managing_ = 0;

    // What we send unasked: credits, or a logout.
    Header notice_{};
    rdma::Dma notice_dma_;
    bool awaits_credit_response_ = false;
    WaitEntry finishing_;
};

}  // namespace svc::srp
