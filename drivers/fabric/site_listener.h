// The fabric's TCP port, where libfabric does not hold it.
#pragma once

#include "core/reactor.h"
#include "core/socket_address.h"

namespace svc::fabric {

using TakeCaller = std::function<void(FileDescriptor socket)>;

class SiteListener {
public:
    // Throws Error.
    SiteListener(Reactor& reactor, const SocketAddress& address, TakeCaller take);

private:
    void accept_one();

    TakeCaller take_;
    FileDescriptor socket_;
    Watch watch_;
    Timer pause_;
};

}  // namespace svc::fabric
