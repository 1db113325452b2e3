#include "drivers/fabric/connector.h"

#include <rdma/fi_cm.h>

#include "core/error.h"
#include "core/log.h"
#include "drivers/fabric/events.h"

namespace svc::fabric {
namespace {

using Step = Greeting::Step;

constexpr Nanos redial_delay = 100 * millisecond;
constexpr Nanos redial_delay_after_refusal = second;
constexpr Nanos report_interval = 60 * second;

std::string caller_of(const fi_info& request) {
    const auto* address = static_cast<const sockaddr*>(request.dest_addr);
    const bool is_ip = address && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
    return is_ip ? SocketAddress(*address).host() : "an unknown address";
}

}  // namespace

Connector::Connector(Reactor& reactor, Provider& provider, Credentials credentials)
    : reactor_(reactor),
      shard_(reactor.shard()),
      provider_(provider),
      credentials_(std::move(credentials)),
      channel_(reactor, provider, *this),
      switchboard_(reactor, provider, *this),
      timer_(shard_) {
    shard_.random().fill(nonce_);
    // OpenSSL takes milliseconds over its first digest, which a shard that serves should not wait for.
    credentials_.greet(Step::ask, nonce_, {});
}

void Connector::set_partner(uint32_t node, const std::optional<SocketAddress>& address) {
    const bool same_node = node == credentials_.partner;
    if (same_node && address == address_) return;
    if (!same_node && machine_.in(State::connected)) fail("this node has another partner now");
    credentials_.partner = node;
    address_ = address;
    if (same_node && (machine_.in(State::connected) || machine_.in(State::accepting))) return;
    end();
    failure_logged_ = false;
    dial_after(0);
}

void Connector::disconnect() {
    wait_cancel(loss_);
    if (machine_.in(State::connected)) end();
}

bool Connector::is_current(const fid* endpoint) const {
    return channel_.uses(endpoint) || (asker_ && &asker_->fid == endpoint);
}

void Connector::advance(Event event) {
    machine_.fire(shard_, event);
    timer_.start(Switchboard::patience, [this] { fail("there was no answer"); });
}

void Connector::dial_after(Nanos delay) {
    if (dials() && address_)
        timer_.start(delay, [this] { dial(); });
    else
        timer_.cancel();
}

void Connector::dial() {
    shard_.random().fill(nonce_);
    if (provider_.is_tcp()) return call(Event::ask, {});
    advance(Event::resolve);
    try {
        probe_.emplace(reactor_, provider_.address(), *address_, [this](int error) {
            probe_.reset();
            if (error != 0) return fail(errno_text(error));
            call(Event::ask, {});
        });
    } catch (const Error& error) {
        fail(error.what());
    }
}

void Connector::call(Event event, const Nonce& challenge) {
    advance(event);
    const bool asks = machine_.in(State::asking);
    const Greeting greeting = credentials_.greet(asks ? Step::ask : Step::prove, nonce_, challenge);
    try {
        const Owned<fi_info> route = provider_.route_to(*address_);
        asker_ = asks ? switchboard_.open_deaf_endpoint(*route) : nullptr;
        fid_ep& endpoint = asks ? *asker_ : channel_.open(*route);
        check(fi_connect(&endpoint, address_->get(), &greeting, sizeof greeting), "connect");
    } catch (const Error& error) {
        fail(error.what());
    }
}

void Connector::on_request(fi_info& request, std::span<const std::byte> data) {
    const Greeting greeting = read_greeting(data);
    const bool proves = greeting.step == Step::prove;
    const auto refusal = proves ? credentials_.judge(greeting, Step::prove, nonce_)
                                : credentials_.judge(greeting, Step::ask, {});
    if (proves && !refusal && !dials()) return let_in(request, greeting);
    // A proof that fails may only be late. A wrong secret shows when its owner asks.
    if (refusal && !(proves && refusal->kind == Refusal::Kind::secret)) report(*refusal, caller_of(request));
    if (proves || greeting.magic.get() != Greeting::our_magic) return switchboard_.answer(request, {});
    // Also for a caller that is refused, which finds the reason in it.
    switchboard_.answer(request, bytes_of(credentials_.greet(Step::challenge, nonce_, greeting.nonce)));
}

void Connector::let_in(fi_info& request, const Greeting& greeting) {
    if (!machine_.in(State::idle)) fail("the partner has connected anew");
    advance(Event::let_in);
    const Greeting welcome = credentials_.greet(Step::welcome, nonce_, greeting.nonce);
    shard_.random().fill(nonce_);
    try {
        check(fi_accept(&channel_.open(request), &welcome, sizeof welcome), "accept");
    } catch (const Error& error) {
        fail(error.what());
        switchboard_.reject(request);
    }
}

void Connector::on_established(const fid* endpoint, std::span<const std::byte> data) {
    if (!is_current(endpoint) || machine_.in(State::connected)) return;
    if (machine_.in(State::accepting)) return begin();
    const Greeting greeting = read_greeting(data);
    const bool asked = machine_.in(State::asking);
    if (const auto refusal = credentials_.judge(greeting, asked ? Step::challenge : Step::welcome, nonce_)) {
        report(*refusal, address_->text());
        end();
        if (refusal->kind != Refusal::Kind::not_ready) dial_after(redial_delay_after_refusal);
    } else if (asked) {
        call(Event::challenged, greeting.nonce);
    } else {
        begin();
    }
}

void Connector::on_ended(const fid* endpoint, std::string_view reason) {
    if (!is_current(endpoint)) return;
    channel_.drain();
    if (!machine_.in(State::idle)) fail(reason);
}

void Connector::on_message(Link::Topic topic, std::span<const std::byte> message) {
    receiver_->on_message(topic, message);
}

void Connector::on_broken(std::string_view reason, bool damaged) {
    if (damaged)
        shard_.events().raise(events::damaged, {},
                              fmt::format("from node {}: {}; check the network and both nodes' memory",
                                          credentials_.partner, reason));
    fail(reason);
}

void Connector::begin() {
    // While the channel still drops what the receiver sends, which may be meant for the old connection.
    if (wait_cancel(loss_)) receiver_->on_disconnected();
    if (machine_.in(State::idle)) return;
    machine_.fire(shard_, Event::established);
    timer_.cancel();
    channel_.start();
    failure_logged_ = false;
    log::info("connected to node {}", credentials_.partner);
    quiet_until_ = {};
    shard_.events().clear(events::refused, {});
    receiver_->on_connected();
}

void Connector::end() {
    if (machine_.in(State::idle)) return;
    machine_.fire(shard_, Event::end);
    probe_.reset();
    asker_.reset();
    channel_.close();
    dial_after(redial_delay);
}

void Connector::fail(std::string_view reason) {
    if (machine_.in(State::connected)) {
        log::warning("lost the connection to node {}: {}", credentials_.partner, reason);
        shard_.run_queue().sched_async(loss_, [this] { receiver_->on_disconnected(); });
    } else if (!std::exchange(failure_logged_, true)) {
        log::info("no connection to node {}{} yet: {}", credentials_.partner,
                  address_ ? " at " + address_->text() : "", reason);
    }
    end();
}

void Connector::report(const Refusal& refusal, const std::string& peer) {
    Nanos& quiet_until = quiet_until_.at(static_cast<size_t>(refusal.kind));
    if (refusal.kind == Refusal::Kind::not_ready || shard_.now() < quiet_until) return;
    quiet_until = shard_.now() + report_interval;
    const std::string text = fmt::format("refused a fabric connection with {}: {}", peer, refusal.reason);
    log::warning("{}", text);
    if (refusal.kind != Refusal::Kind::garbage) shard_.events().raise(events::refused, {}, text);
}

}  // namespace svc::fabric
