#include "drivers/fabric/site_listener.h"

#include <netinet/tcp.h>

#include "core/error.h"

namespace svc::fabric {
namespace {

constexpr Nanos accept_pause = 100 * millisecond;

FileDescriptor open_port(const SocketAddress& address) {
    FileDescriptor port(socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    const int on = 1;
    // Callers stay with the kernel until they speak, or for this long.
    const int seconds = 2;
    if (!port || setsockopt(port.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        setsockopt(port.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds) != 0 ||
        bind(port.get(), address.get(), address.size()) != 0 || listen(port.get(), SOMAXCONN) != 0)
        throw Error("cannot listen for partner systems on {}: {}; check fabric.listen", address.text(),
                    errno_text(errno));
    return port;
}

}  // namespace

SiteListener::SiteListener(Reactor& reactor, const SocketAddress& address, TakeCaller take)
    : take_(std::move(take)),
      socket_(open_port(address)),
      watch_(reactor, socket_.get(), EPOLLIN, [this](uint32_t) { accept_one(); }),
      pause_(reactor.shard()) {}

void SiteListener::accept_one() {
    FileDescriptor caller(accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (caller) return take_(std::move(caller));
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    // The port stays ready while it cannot accept.
    watch_.set_events(0);
    pause_.start(accept_pause, [this] { watch_.set_events(EPOLLIN); });
}

}  // namespace svc::fabric
