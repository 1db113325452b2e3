#include "drivers/fabric/site_alarms.h"

#include <fmt/core.h>

#include "drivers/fabric/events.h"

namespace svc::fabric {
namespace {

std::string_view remedy_for(Reach reach) {
    switch (reach) {
        case Reach::unreachable: return "check the network, and that a node has this fabric address";
        case Reach::ourselves: return "it is this system itself; give the other system's fabric address";
        case Reach::another_system:
            return "correct the address, or remove the partnership and make it again if that system was "
                   "rebuilt";
        case Reach::older_protocol: return "upgrade that system";
        case Reach::newer_protocol: return "upgrade this system";
        case Reach::no_partnership:
            return "it has no partnership with this system; run mkippartnership there";
        case Reach::wrong_secret: return "it has another secret; give both systems the same -chapsecret";
        case Reach::partner_stopped:
            return "the partnership is stopped there; run chpartnership -start there";
        default: return "the systems are recording each other's ids";
    }
}

const EventKind* alert_for(const Partnership& partnership, Reach reach) {
    switch (reach) {
        case Reach::wrong_secret: return &events::wrong_secret;
        case Reach::older_protocol:
        case Reach::newer_protocol: return &events::other_protocol;
        case Reach::stopped:
        case Reach::partner_stopped:
        case Reach::connected: return nullptr;
        default: return partnership.partner != 0 ? &events::partner_lost : nullptr;
    }
}

}  // namespace

std::string explain(Reach reach, const SocketAddress& address, std::string_view cause) {
    if (reach == Reach::connected) return {};
    return fmt::format("{}: {}{}{}", address.text(), cause, cause.empty() ? "" : "; ", remedy_for(reach));
}

void SiteAlarms::update(std::span<const Partnership> partnerships,
                        const std::map<uint64_t, Contact>& contacts) {
    const std::map<uint64_t, Trouble> before = std::exchange(troubles_, {});
    for (const Partnership& partnership : partnerships) {
        const Contact& contact = contacts.at(partnership.key);
        const EventKind* kind = alert_for(partnership, contact.reach);
        if (!kind) continue;
        Nanos due = shard_.now() + (kind == &events::partner_lost ? grace : 0);
        if (const auto old = before.find(partnership.key); old != before.end())
            due = std::min(due, old->second.due);
        troubles_[partnership.key] = {
            kind, (contact.partner ? contact.partner->name + " at " : "") + contact.detail, due};
    }
    publish();
}

// Each alert is the node's, and names every partnership that has the trouble.
void SiteAlarms::publish() {
    for (const EventKind* kind : {&events::wrong_secret, &events::other_protocol, &events::partner_lost}) {
        std::string text;
        for (const auto& [key, trouble] : troubles_)
            if (trouble.kind == kind && trouble.due <= shard_.now())
                text += (text.empty() ? "" : ". ") + trouble.detail;
        // The first time, it clears what an earlier run left.
        const auto [raised, is_first] = raised_.try_emplace(kind->id);
        if (std::exchange(raised->second, text) == text && !is_first) continue;
        text.empty() ? shard_.events().clear(*kind, {}) : shard_.events().raise(*kind, {}, text);
    }
    std::optional<Nanos> next;
    for (const auto& [key, trouble] : troubles_)
        if (trouble.due > shard_.now()) next = std::min(trouble.due, next.value_or(trouble.due));
    if (next) timer_.start(*next - shard_.now(), [this] { publish(); });
}

}  // namespace svc::fabric
