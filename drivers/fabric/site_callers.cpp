#include "drivers/fabric/site_callers.h"

#include "core/error.h"
#include "core/log.h"

namespace svc::fabric {
namespace {

constexpr Nanos complaint_interval = 60 * second;

// Empty if it has gone already.
std::string host_of(const FileDescriptor& socket) {
    sockaddr_in6 peer{};
    socklen_t size = sizeof peer;
    auto& address = reinterpret_cast<sockaddr&>(peer);
    return getpeername(socket.get(), &address, &size) == 0 ? SocketAddress(address).host() : "";
}

}  // namespace

void SiteCallers::take(FileDescriptor socket) {
    std::string host = host_of(socket);
    if (host.empty() || !may_call(host)) return;
    try {
        SiteWire::Owner& owner = *this;
        callers_.push_back(
            {std::move(host), std::make_unique<SiteWire>(site_, owner, std::move(socket), std::nullopt)});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller learns of it, and tries again.
    }
    limit_unproved();
}

bool SiteCallers::may_call(const std::string& host) {
    if (const Nanos now = site_.reactor.shard().now(); now >= counted_until_) {
        counted_until_ = now + second;
        calls_ = 0;
        calls_by_host_.clear();
    }
    if (calls_ == max_calls || ++calls_by_host_[host] > max_calls_a_host) return false;
    ++calls_;
    return true;
}

// The oldest of the host that has the most makes way.
void SiteCallers::limit_unproved() {
    std::map<std::string_view, size_t> counts;
    size_t total = 0;
    for (const Caller& caller : callers_) {
        if (caller.wire->has_opened()) continue;
        ++counts[caller.host];
        ++total;
    }
    if (total <= max_unproved) return;
    callers_.erase(std::ranges::max_element(callers_, {}, [&](const Caller& caller) {
        return caller.wire->has_opened() ? 0 : counts[caller.host];
    }));
}

void SiteCallers::on_news(SiteWire& wire) {
    const auto is_sibling = [&](const Caller& caller) {
        return caller.wire->contact().reach == Reach::connected && caller.wire->partner() == wire.partner();
    };
    if (static_cast<size_t>(std::ranges::count_if(callers_, is_sibling)) > max_wires_a_partner)
        std::ranges::find_if(callers_, is_sibling)->wire->close();
    opened_(wire.partnership().key);
}

void SiteCallers::on_ended(SiteWire& wire) {
    const auto caller = std::ranges::find(callers_, &wire, [](const Caller& one) { return one.wire.get(); });
    if (!wire.has_opened()) report(*caller);
    callers_.erase(caller);
}

// Only in the log: anybody can call, and this system's own dials raise the events.
void SiteCallers::report(const Caller& caller) {
    const Contact& contact = caller.wire->contact();
    const Nanos now = site_.reactor.shard().now();
    Nanos& quiet_until = quiet_until_[contact.reach];
    if (contact.reach > Reach::wrong_secret || now < quiet_until) return;
    quiet_until = now + complaint_interval;
    std::string_view cause = contact.detail;
    if (contact.reach == Reach::no_partnership) cause = "this system has no partnership with it";
    if (contact.reach == Reach::wrong_secret) cause = "it has another secret";
    log::warning("refused a system that called from {}: {}", caller.host, cause);
}

void SiteCallers::review() {
    for (const Caller& caller : callers_) {
        const auto allows = [&](const Partnership& one) {
            return have_same_terms(one, caller.wire->partnership());
        };
        if (caller.wire->has_opened() && std::ranges::none_of(site_.partnerships, allows))
            caller.wire->close();
    }
}

void SiteCallers::describe_self() {
    for (const Caller& caller : callers_) caller.wire->describe_self();
}

}  // namespace svc::fabric
