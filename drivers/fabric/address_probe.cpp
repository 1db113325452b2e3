#include "drivers/fabric/address_probe.h"

#include <fcntl.h>

#include "core/error.h"

namespace svc::fabric {
namespace {

constexpr int timeout_ms = 2000;

void require_step(bool succeeded) {
    if (!succeeded) throw Error("cannot resolve the address: {}", errno_text(errno));
}

}  // namespace

AddressProbe::AddressProbe(Reactor& reactor, const SocketAddress& from, const SocketAddress& to,
                           CallbackOf<int> done)
    : done_(done), channel_(rdma_create_event_channel()) {
    require_step(channel_ && fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0);
    rdma_cm_id* id = nullptr;
    require_step(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) == 0);
    id_.reset(id);
    const SocketAddress source = from.with_port(0);
    require_step(rdma_resolve_addr(id, const_cast<sockaddr*>(source.get()), const_cast<sockaddr*>(to.get()),
                                   timeout_ms) == 0);
    watch_.emplace(reactor, channel_->fd, EPOLLIN, [this](uint32_t) { on_ready(); });
}

void AddressProbe::on_ready() {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel_.get(), &event) != 0) return;
    const bool resolved = event->event == RDMA_CM_EVENT_ADDR_RESOLVED;
    rdma_ack_cm_event(event);
    done_(resolved ? 0 : EHOSTUNREACH);
}

}  // namespace svc::fabric
