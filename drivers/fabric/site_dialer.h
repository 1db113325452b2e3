// Keeps a wire to one address of one partnership, dialling for as long as it has none.
#pragma once

#include "drivers/fabric/site_wire.h"

namespace svc::fabric {

class SiteDialer final : private SiteWire::Owner {
public:
    // `changed` runs whenever the contact may have.
    SiteDialer(Site& site, Partnership partnership, const SocketAddress& address, Callback changed);

    const Partnership& partnership() const { return partnership_; }
    const SocketAddress& address() const { return address_; }
    // From the latest dial that has come to anything.
    const Contact& contact() const { return contact_; }

    // Cuts a pause short.
    void hurry();
    // For good. It may be destroyed once it has no wire, which `changed` tells.
    void retire();
    bool is_retired() const { return retired_; }
    bool has_wire() const { return wire_.has_value(); }

private:
    void on_news(SiteWire& wire) override;
    void on_ended(SiteWire& wire) override;
    void dial();
    void pause();

    Site& site_;
    const Partnership partnership_;
    const SocketAddress address_;
    const Callback changed_;
    Contact contact_{.detail = "there is no answer yet"};
    std::optional<SiteWire> wire_;
    bool retired_ = false;
    Nanos dialled_at_ = 0;
    Nanos delay_ = 0;
    Timer pause_;
};

}  // namespace svc::fabric
