#include "drivers/srp/channel.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "drivers/srp/nexus.h"
#include "drivers/srp/resources.h"

namespace svc::srp {
namespace {

// Data and status for each credit, and enough to keep a large transfer streaming.
uint32_t send_slots_for(uint32_t credits) { return std::clamp(2 * credits, 31U, 127U); }

}  // namespace

Channel::Channel(Resources& resources, Counters& counters, std::unique_ptr<rdma::Connection> connection,
                 Login login)
    : resources_(resources),
      shard_(resources.shard),
      counters_(counters),
      connection_(std::move(connection)),
      login_(std::move(login)) {}

bool Channel::accept(Nexus& owner, scsi::Nexus& nexus, OlderChannels older) {
    const uint32_t credits = resources_.roll.take(login_.initiator);
    if (credits == 0) {
        refuse({RejectReason::channel_limit, "no credits are left for it: lower ch_count on the hosts"});
        return false;
    }
    if (!connection_->accept(*this, bytes_of(login_.response(credits, older)), send_slots_for(credits))) {
        resources_.roll.give_back(login_.initiator, credits);
        refuse({RejectReason::no_resources, "its connection could not be set up"});
        return false;
    }
    owner_ = &owner;
    nexus_ = &nexus;
    credits_ = CreditWindow(credits);
    ++counters_.logins;
    machine_.fire(shard_, Event::accept);
    return true;
}

void Channel::refuse(const Refusal& refusal) {
    log::warning("SRP: refused initiator {} at {}: {}", login_.initiator, connection_->request().peer.host(),
                 refusal.why);
    ++counters_.rejected_logins;
    connection_->reject(bytes_of(login_.reject(refusal.reason)));
    machine_.fire(shard_, Event::refuse);
}

void Channel::on_message(std::span<const std::byte> message) {
    if (message.size() < sizeof(Header))
        return on_violation("a message is too short for any information unit");
    switch (const auto type = static_cast<Type>(message.front())) {
        case Type::command:
        case Type::task_management: return start_request(type, message);
        case Type::initiator_logout: return on_broken("the host logged out");
        case Type::credit_response:
            if (std::exchange(awaits_credit_response_, false)) return return_credits();
            return on_violation("it answered a credit request that was never sent",
                                LogoutReason::unasked_response);
        default: return on_violation("an information unit has an unknown type", LogoutReason::invalid_type);
    }
}

void Channel::start_request(Type type, std::span<const std::byte> message) {
    if (!credits_.spend()) return on_violation("it sent more requests than it had credits");
    ASSERT(resources_.requests.slots().sched_try());  // Each credit is backed by one.
    Request& request = resources_.requests.take();
    requests_.push_back(request);
    const char* fault = type == Type::command ? request.start_command(*this, message)
                                              : request.start_management(*this, message);
    if (!fault) return;
    on_violation(fault);
    free(request);
}

void Channel::free(Request& request) {
    request.unlink();
    resources_.requests.give_back(request);
    credits_.on_freed();
    if (is_open())
        return_credits();
    else
        finish_if_drained();
}

// Credits normally ride on responses. An aborted command has none, so its credit goes with the answer to the
// abort; if that was asked for on another channel, or by another host, it needs a message of its own.
void Channel::return_credits() {
    if (credits_.grantable() == 0 || managing_ > 0 || awaits_credit_response_ || !notice_dma_.idle()) return;
    awaits_credit_response_ = true;
    send_notice(Type::credit_request, credits_.grant());
}

void Channel::send_notice(Type type, uint32_t value) {
    notice_ = make_header(type, value, 0);
    notice_dma_.start(*connection_, {.message = bytes_of(notice_)}, [this](bool sent) {
        if (sent && is_open()) return_credits();
    });
}

void Channel::on_violation(const char* what, LogoutReason reason) {
    if (!is_open()) return;
    log::warning("SRP: disconnecting initiator {} at {}: {}", login_.initiator,
                 connection_->request().peer.host(), what);
    ++counters_.protocol_errors;
    log_out(reason);
    owner_->on_channel_lost(*this);
}

void Channel::on_broken(const char* why) {
    log::info("SRP: a channel of initiator {} at {} ended: {}", login_.initiator,
              connection_->request().peer.host(), why);
    disconnect();
    owner_->on_channel_lost(*this);
}

// The logout is a courtesy that may not arrive: waiting for it would let a dead host hold up its successor.
void Channel::log_out(LogoutReason reason) {
    if (!is_open()) return;
    if (notice_dma_.idle()) send_notice(Type::target_logout, static_cast<uint32_t>(reason));
    disconnect();
}

void Channel::disconnect() {
    machine_.fire(shard_, Event::end);
    connection_->close([this] {
        machine_.fire(shard_, Event::flushed);
        finish_if_drained();
    });
}

void Channel::abort_requests() {
    for (Request& request : requests_) request.abort();
}

void Channel::finish_if_drained() {
    if (!machine_.in(State::request_wait) || !requests_.empty()) return;
    machine_.fire(shard_, Event::drained);
    resources_.roll.give_back(login_.initiator, credits_.size());
    shard_.run_queue().sched_async(finishing_, [this] { owner_->on_channel_closed(*this); });
}

}  // namespace svc::srp
