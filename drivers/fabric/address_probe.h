// Finds out whether an RDMA address resolves. The verbs provider resolves it in blocking mode when it opens
// an endpoint, which would stop the shard for seconds on each dial while the partner's machine is down. Once
// this has succeeded, the kernel has the answer at hand.
#pragma once

#include <rdma/rdma_cma.h>

#include <memory>
#include <optional>

#include "core/reactor.h"
#include "core/socket_address.h"

namespace svc::fabric {

class AddressProbe {
public:
    // `done` gets 0 or an errno value, and must destroy the probe. Throws Error.
    AddressProbe(Reactor& reactor, const SocketAddress& from, const SocketAddress& to, CallbackOf<int> done);

private:
    struct Destroy {
        void operator()(rdma_event_channel* channel) const { rdma_destroy_event_channel(channel); }
        void operator()(rdma_cm_id* id) const { rdma_destroy_id(id); }
    };

    void on_ready();

    CallbackOf<int> done_;
    std::unique_ptr<rdma_event_channel, Destroy> channel_;
    std::unique_ptr<rdma_cm_id, Destroy> id_;
    std::optional<Watch> watch_;
};

}  // namespace svc::fabric
