// Membership: the link, and how a pairing begins and ends.
#include <utility>

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/group/membership.h"

namespace svc::group {
namespace {

using Kind = Message::Kind;

constexpr Nanos max_lease = 3600 * second;

}  // namespace

void Membership::on_connected() {
    connected_ = true;
    if (in(State::alone)) poll();
}

void Membership::disconnect() {
    around_.link.disconnect();
    on_disconnected();
}

void Membership::on_disconnected() {
    connected_ = false;
    const bool maybe_listed = !in(State::copying) && !in(State::inviting);
    if (machine_.allows(Event::parted)) {
        fire(Event::parted);
        if (in(State::separating)) log::warning("the pairing has ended; asking etcd which node goes on");
    }
    if (pairing_) end_pairing(maybe_listed);
    if (in(State::waiting)) obstacle_ = "its partner has yet to let it in";
    if (started_) poll();
    review_later();
}

void Membership::end_pairing(bool maybe_listed) {
    pairing_ = partner_ready_ = false;
    waiting_since_ = now();
    states_.on_parted(maybe_listed);
    if (std::exchange(mirroring_, false)) mirror_.detach();
    if (!maybe_listed) mirror_.go_alone();
    if (!std::exchange(routing_, false)) return;
    ownership_.route_others(Ownership::Route::hold);
    ++sessions_closing_;
    router_.close_session([this] {
        --sessions_closing_;
        finish_takeover();
    });
}

void Membership::on_message(Link::Topic topic, std::span<const std::byte> bytes) {
    bool understood = false;
    if (topic == Link::Topic::mirror) {
        understood = mirroring_ && mirror_.on_message(bytes);
    } else if (topic == Link::Topic::tasks) {
        understood = routing_ && router_.on_message(bytes);
    } else if (const std::optional<Message> message = Message::parse(bytes)) {
        // A node that is about to go on alone, or to stop, turns an invitation down.
        if (message->kind == Kind::invite && (!in(State::waiting) || leaving_ || !started_))
            return disconnect();
        understood = dispatch(*message);
    }
    if (understood) return;
    log::error("the partner sent a message that makes no sense, on topic {}", static_cast<int>(topic));
    disconnect();
}

bool Membership::dispatch(const Message& message) {
    if (message.kind == Kind::invite) return on_invite(message);
    // A request for a lease can overtake the invitation.
    if (!pairing_) return message.kind == Kind::lease_request;
    switch (message.kind) {
        case Kind::lease_request: grants_.on_request(message); return true;
        case Kind::lease_grant:
            grants_.on_grant(message);
            if (lives_on_grants() || in(State::departing)) around_.lease.set(grants_.held_until());
            if (in(State::copying) && partner_ready_) poll();
            return true;
        case Kind::accept: return on_accept(message);
        case Kind::paired:
            if (!in(State::joining)) return false;
            enter_pair();
            return true;
        case Kind::leaving:
            if (routing_) ownership_.set_leaving(partner_.node);
            return routing_;
        case Kind::goodbye:
            if (routing_) on_goodbye();
            return routing_;
        case Kind::give:
        case Kind::want:
        case Kind::unsettled: return routing_ && ownership_.on_message(message);
        default: return states_.on_message(message);
    }
}

// The proposal changes nothing that matters. It proves that we are still the one, and that nothing of the
// partner's is on its way to the arbiter, before the partner throws its copies away on our word.
void Membership::invite(const View& view) {
    propose(view, lone_record(view), {}, [this](bool won) {
        if (!won) return;
        fire(Event::invited);
        pairing_ = true;
        grants_.begin(options_.lease);
        Message{.kind = Kind::invite,
                .value = static_cast<uint64_t>(options_.lease),
                .capacity = mirror_.capacity(),
                .ups = options_.ups}
            .send(around_.link);
    });
}

bool Membership::on_invite(const Message& message) {
    const auto lease = static_cast<Nanos>(message.value);
    if (lease < millisecond || lease > max_lease) return false;
    fire(Event::invited);
    log::info("catching up with the partner");
    mirror_.discard_copies();
    damage_ = {};
    mirror_.attach(message.capacity);
    pairing_ = mirroring_ = true;
    partner_.node = partner_of(options_.node);
    partner_ups_ = message.ups;
    grants_.begin(lease);
    tick();
    around_.environment.refresh_configuration(unless_overtaken([this] {
        Message{.kind = Kind::accept,
                .subject = options_.cache_id,
                .capacity = mirror_.capacity(),
                .ups = options_.ups}
            .send(around_.link);
    }));
    return true;
}

bool Membership::on_accept(const Message& message) {
    if (!in(State::copying) || mirroring_) return false;
    partner_ = {partner_of(options_.node), message.subject};
    partner_ups_ = message.ups;
    mirroring_ = true;
    mirror_.attach(message.capacity);
    mirror_.synchronize([this, then = transitions_] {
        if (transitions_ != then) return;
        states_.share([this] {
            partner_ready_ = true;
            grants_.request();
        });
    });
    return true;
}

// From the proposal on, the partner may be listed without our knowing, and would wait out only its own
// grants.
void Membership::propose_listing(const View& view) {
    if (in(State::copying)) {
        fire(Event::caught_up);
        lone_lease_until_ = 0;
        around_.lease.set(grants_.held_until());
    }
    const Record record{.epoch = view.record.epoch + 1,
                        .caches = {{options_.node, options_.cache_id}, partner_},
                        .drained = false,
                        .ups = options_.ups || partner_ups_ || (view.record.ups && !view.record.drained),
                        .lease = options_.lease};
    propose(view, record, {}, [this](bool won) {
        if (!won) return;
        Message{.kind = Kind::paired}.send(around_.link);
        enter_pair();
    });
}

void Membership::enter_pair() {
    fire(Event::listed);
    log::info("this node is paired, and writes back");
    cache_counts_ = routing_ = true;
    partner_ready_ = false;
    around_.lease.set(grants_.held_until());
    around_.cache.set_power_protected(options_.ups && partner_ups_);
    mirror_.set_write_back(true);
    states_.on_paired();
    router_.open_session();
    if (leaving_) Message{.kind = Kind::leaving}.send(around_.link);
    ownership_.route_others(Ownership::Route::partner);
}

// The arbiter has just answered, so ending the pairing is no leap in the dark. While it is away we go on
// granting, and a link that only stalled takes up where it left off.
void Membership::tend_pair(const View& view) {
    if (!grants_.held()) {
        if (!grants_.given() || grants_.hopeless()) disconnect();
        return;
    }
    if (in(State::listing)) return propose_listing(view);
    if (!in(State::dismissing) || !partner_ready_) return;
    // The partner owns nothing and goes on granting, so there is no lease to wait out and nothing to fence.
    propose(view, lone_record(view), {}, [this](bool won) {
        if (!won) return;
        around_.link.disconnect();
        connected_ = false;
        end_pairing(true);
        take_over(false, false);
    });
}

}  // namespace svc::group
