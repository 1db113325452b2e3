#include "drivers/fabric/partner_link.h"

#include "drivers/fabric/connector.h"

namespace svc::fabric {

struct PartnerLink::Parts {
    Parts(Reactor& reactor, LinkConfig config)
        : provider(config.provider, config.listen),
          connector(reactor, provider,
                    {.cluster = std::move(config.cluster),
                     .system_id = config.system_id,
                     .secret = config.secret,
                     .node = config.node}) {}

    Provider provider;
    Connector connector;
};

PartnerLink::PartnerLink(Reactor& reactor, LinkConfig config)
    : parts_(std::make_unique<Parts>(reactor, std::move(config))) {}

PartnerLink::~PartnerLink() = default;

void PartnerLink::set_partner(uint32_t node, std::optional<SocketAddress> address) {
    parts_->connector.set_partner(node, address);
}

bool PartnerLink::share_port(std::function<void(FileDescriptor socket)> take) {
    Lobby* lobby = parts_->connector.lobby();
    if (lobby) lobby->pass_sites_to(std::move(take));
    return lobby != nullptr;
}

void PartnerLink::set_receiver(Receiver& receiver) { parts_->connector.set_receiver(receiver); }

WaitChannel& PartnerLink::room() { return parts_->connector.channel().room(); }

void PartnerLink::send(Topic topic, std::span<const std::byte> header, PageSpan data) {
    parts_->connector.channel().send(topic, header, data);
}

void PartnerLink::disconnect() { parts_->connector.disconnect(); }

}  // namespace svc::fabric
