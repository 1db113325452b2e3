#include "drivers/fabric/sites.h"

#include "core/error.h"
#include "core/log.h"
#include "drivers/fabric/partner_link.h"
#include "drivers/fabric/site_alarms.h"
#include "drivers/fabric/site_callers.h"
#include "drivers/fabric/site_dialer.h"
#include "drivers/fabric/site_listener.h"

namespace svc::fabric {

class Sites::Exchange {
public:
    Exchange(Reactor& reactor, SitesConfig config)
        : site_{reactor, std::move(config)},
          callers_(site_, [this](uint64_t key) { hurry(key); }),
          alarms_(reactor.shard()) {
        listen();
    }

    ~Exchange() {
        if (site_.config.link) site_.config.link->share_port({});
    }

    void set_receiver(Wire::Topic topic, Wire::Receiver& receiver) {
        site_.receivers.at(static_cast<size_t>(topic)) = &receiver;
    }

    void set_self(SiteIdentity self) {
        if (std::exchange(site_.config.self, self) != self) callers_.describe_self();
    }

    void set_partnerships(std::vector<Partnership> partnerships) {
        site_.partnerships = std::move(partnerships);
        callers_.review();
        for (SiteDialer& dialer : dialers_)
            if (!is_wanted(dialer)) dialer.retire();
        for (const Partnership& partnership : site_.partnerships)
            for (const SocketAddress& address : partnership.addresses)
                if (!partnership.stopped && !is_dialled(partnership.key, address))
                    dialers_.emplace_back(site_, partnership, address, [this] { review_soon(); });
        review_soon();
    }

    Contact contact(uint64_t key) const {
        const auto found = contacts_.find(key);
        return found == contacts_.end() ? Contact{} : found->second;
    }

private:
    void listen() {
        const TakeCaller take = [this](FileDescriptor socket) { callers_.take(std::move(socket)); };
        PartnerLink* link = site_.config.link;
        if (link && link->share_port(take)) return;
        try {
            listener_.emplace(site_.reactor, site_.config.listen, take);
        } catch (const Error& error) {
            // iWARP takes the TCP port for the pair's link, and the pair matters more.
            if (!link) throw;
            log::error("{}", error.what());
        }
    }

    bool is_wanted(const SiteDialer& dialer) const {
        return std::ranges::any_of(site_.partnerships, [&](const Partnership& partnership) {
            return have_same_terms(partnership, dialer.partnership()) &&
                   std::ranges::count(partnership.addresses, dialer.address()) > 0;
        });
    }

    static bool works_for(const SiteDialer& dialer, uint64_t key) {
        return !dialer.is_retired() && dialer.partnership().key == key;
    }

    bool is_dialled(uint64_t key, const SocketAddress& address) const {
        return std::ranges::any_of(dialers_, [&](const SiteDialer& dialer) {
            return works_for(dialer, key) && dialer.address() == address;
        });
    }

    // A partner that gets through to us is likely to answer too.
    void hurry(uint64_t key) {
        for (SiteDialer& dialer : dialers_)
            if (works_for(dialer, key)) dialer.hurry();
    }

    void review_soon() {
        if (!review_.linked()) site_.reactor.shard().run_queue().sched_async(review_, [this] { review(); });
    }

    void review() {
        dialers_.remove_if(
            [](const SiteDialer& dialer) { return dialer.is_retired() && !dialer.has_wire(); });
        std::map<uint64_t, Contact> now;
        for (const Partnership& partnership : site_.partnerships)
            now[partnership.key] = summarize(partnership);
        std::map<uint64_t, Contact> before = std::exchange(contacts_, now);
        alarms_.update(site_.partnerships, now);
        for (const auto& [key, contact] : now) {
            if (before[key] == contact) continue;
            if (contact.reach != before[key].reach) log_change(contact);
            if (site_.config.on_contact) site_.config.on_contact(key, contact);
        }
    }

    static void log_change(const Contact& contact) {
        if (contact.reach == Reach::connected && contact.partner)
            log::info("connected to the partner system {}", contact.partner->name);
        else if (contact.reach != Reach::identifying)
            log::info("no connection to a partner system: {}", contact.detail);
    }

    Contact summarize(const Partnership& partnership) const {
        const SiteDialer* best = nullptr;
        for (const SiteDialer& dialer : dialers_)
            if (works_for(dialer, partnership.key) &&
                (!best || dialer.contact().reach > best->contact().reach))
                best = &dialer;

        Contact summary{.detail = "the partnership has no address"};
        if (partnership.stopped) summary = {Reach::stopped, "the partnership is stopped"};
        if (best) {
            summary = best->contact();
            summary.detail = explain(summary.reach, best->address(), summary.detail);
        }
        if (!summary.partner) summary.partner = contact(partnership.key).partner;
        if (!summary.partner) return summary;
        std::vector<SocketAddress>& nodes = summary.partner->nodes;
        if (std::ranges::find_first_of(nodes, partnership.addresses) == nodes.end()) nodes.clear();
        if (partnership.partner != 0 && summary.partner->id != partnership.partner) summary.partner.reset();
        return summary;
    }

    Site site_;
    SiteCallers callers_;
    std::list<SiteDialer> dialers_;
    std::optional<SiteListener> listener_;
    std::map<uint64_t, Contact> contacts_;  // As last told, by key.
    SiteAlarms alarms_;
    WaitEntry review_;
};

Sites::Sites(Reactor& reactor, SitesConfig config)
    : exchange_(std::make_unique<Exchange>(reactor, std::move(config))) {}

Sites::~Sites() = default;

void Sites::set_receiver(Wire::Topic topic, Wire::Receiver& receiver) {
    exchange_->set_receiver(topic, receiver);
}

void Sites::set_self(SiteIdentity self) { exchange_->set_self(std::move(self)); }

void Sites::set_partnerships(std::vector<Partnership> partnerships) {
    exchange_->set_partnerships(std::move(partnerships));
}

Contact Sites::contact(uint64_t key) const { return exchange_->contact(key); }

}  // namespace svc::fabric
