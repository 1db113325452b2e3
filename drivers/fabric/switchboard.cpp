#include "drivers/fabric/switchboard.h"

#include <rdma/fi_cm.h>

#include "core/error.h"
#include "core/log.h"

namespace svc::fabric {
namespace {

constexpr size_t max_answered = 16;
// So that a flood of callers leaves the shard time for its work.
constexpr int max_events_a_turn = 4;
constexpr size_t max_connection_data = 256;
constexpr Nanos pause_without_descriptors = 100 * millisecond;

}  // namespace

Switchboard::Switchboard(Reactor& reactor, Provider& provider, Owner& owner)
    : shard_(reactor.shard()),
      provider_(provider),
      owner_(owner),
      unread_queue_(provider.open_queue(max_answered + 2)),
      listener_(provider.listen()),
      expiry_(shard_),
      again_(shard_),
      watch_(reactor, Provider::descriptor_of(provider.events().fid), EPOLLIN,
             [this](uint32_t) { on_ready(); }) {
    if (provider.is_tcp()) lobby_.emplace(shard_, Provider::descriptor_of(provider.events().fid), patience);
}

Switchboard::~Switchboard() {
    answered_.clear();
    if (!lobby_) return;
    lobby_->dismiss_all();
    errno = 0;
    provider_.may_sleep_on(provider_.events().fid);
}

void Switchboard::on_ready() {
    watch_.set_events(EPOLLIN);
    for (int i = 0; i < max_events_a_turn && read_event(); ++i) {
    }
    errno = 0;  // See read_event.
    const bool empty = provider_.may_sleep_on(provider_.events().fid);
    // The listener stays ready while it cannot accept.
    const bool starved = errno == EMFILE || errno == ENFILE;
    if (lobby_) lobby_->inspect();
    if (starved) watch_.set_events(0);
    if (starved || !empty) again_.start(starved ? pause_without_descriptors : 0, [this] { on_ready(); });
}

bool Switchboard::read_event() {
    alignas(fi_eq_cm_entry) std::array<std::byte, sizeof(fi_eq_cm_entry) + max_connection_data> bytes{};
    uint32_t event = 0;
    // The tcp provider looks at errno after a short read. With EAGAIN left there, it spins on a closed
    // socket.
    errno = 0;
    const ssize_t size = fi_eq_read(&provider_.events(), &event, bytes.data(), bytes.size(), 0);
    if (lobby_) lobby_->inspect();
    if (size == -FI_EAVAIL) {
        read_failure();
        return true;
    }
    if (size < static_cast<ssize_t>(sizeof(fi_eq_cm_entry))) return false;

    const auto& entry = *reinterpret_cast<const fi_eq_cm_entry*>(bytes.data());
    const auto data = std::span(bytes).first(static_cast<size_t>(size)).subspan(sizeof entry);
    if (event == FI_CONNREQ)
        owner_.on_request(*Owned<fi_info>(entry.info), data);
    else if (hang_up(entry.fid))
        return true;
    else if (event == FI_CONNECTED)
        owner_.on_established(entry.fid, data);
    else if (event == FI_SHUTDOWN)
        owner_.on_ended(entry.fid, "it was closed");
    return true;
}

void Switchboard::read_failure() {
    fi_eq_err_entry failure{};
    if (fi_eq_readerr(&provider_.events(), &failure, 0) <= 0 || hang_up(failure.fid)) return;
    if (failure.fid == &listener_->fid && failure.err == ENODEV)
        log::error("the RDMA device of {} is gone; restart this node once it is back",
                   provider_.address().host());
    owner_.on_ended(failure.fid, library().strerror(failure.err));
}

Owned<fid_ep> Switchboard::open_deaf_endpoint(fi_info& route) {
    return provider_.open_endpoint(route, *unread_queue_);
}

void Switchboard::answer(fi_info& request, std::span<const std::byte> data) {
    try {
        Owned<fid_ep> endpoint = open_deaf_endpoint(request);
        if (!data.empty() && fi_accept(endpoint.get(), data.data(), data.size()) == 0) {
            answered_.push_back({std::move(endpoint), shard_.now() + patience});
            return expire_answered();
        }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller learns of it, and tries again.
    }
    reject(request);
}

void Switchboard::reject(fi_info& request) { fi_reject(listener_.get(), request.handle, nullptr, 0); }

bool Switchboard::hang_up(const fid* endpoint) {
    return std::erase_if(answered_, [&](const Answered& one) { return &one.endpoint->fid == endpoint; }) > 0;
}

void Switchboard::expire_answered() {
    while (!answered_.empty() &&
           (answered_.size() > max_answered || answered_.front().deadline <= shard_.now()))
        answered_.pop_front();
    if (!answered_.empty())
        expiry_.start(answered_.front().deadline - shard_.now(), [this] { expire_answered(); });
}

}  // namespace svc::fabric
