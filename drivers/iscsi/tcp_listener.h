// Accepts the connections of one TCP portal.
#pragma once

#include <functional>

#include "core/file_descriptor.h"
#include "core/reactor.h"
#include "drivers/iscsi/dealer.h"

namespace svc::iscsi {

class TcpListener {
public:
    using Accepted = std::function<void(FileDescriptor socket, const Endpoints& endpoints)>;

    // Throws Error.
    TcpListener(Reactor& reactor, Dealer& dealer, const PortalGroup& group, const SocketAddress& address,
                Accepted accepted);

    SocketAddress address() const;

private:
    void accept_some();
    void make_room(int error);
    void pause(Nanos duration);

    Dealer& dealer_;
    const PortalGroup& group_;
    Accepted accepted_;
    FileDescriptor socket_;
    Watch watch_;
    Timer pause_;
    bool warned_ = false;
};

}  // namespace svc::iscsi
