#include "drivers/iscsi/tcp_listener.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/log.h"

namespace svc::iscsi {
namespace {

constexpr int accepts_per_turn = 16;
constexpr Nanos pause_when_full = 100 * millisecond;
constexpr Nanos pause_for_other_shard = millisecond;

void switch_on(const FileDescriptor& socket, int level, int option) {
    const int on = 1;
    setsockopt(socket.get(), level, option, &on, sizeof on);
}

const char* way_out(int error) {
    switch (error) {
        case EADDRINUSE: return "; stop the program that has this port, or choose another";
        case EADDRNOTAVAIL: return "; choose an address that this machine has";
        case EACCES: return "; a port below 1024 needs root or CAP_NET_BIND_SERVICE";
        default: return "";
    }
}

FileDescriptor listen_on(const SocketAddress& address) {
    FileDescriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (socket) {
        switch_on(socket, SOL_SOCKET, SO_REUSEADDR);
        switch_on(socket, IPPROTO_TCP, TCP_NODELAY);  // Connections inherit it.
        // So that [::] and 0.0.0.0 can both be named.
        if (address.family() == AF_INET6) switch_on(socket, IPPROTO_IPV6, IPV6_V6ONLY);
        if (bind(socket.get(), address.get(), address.size()) == 0 && listen(socket.get(), SOMAXCONN) == 0)
            return socket;
    }
    const int error = errno;
    throw Error("cannot listen for iSCSI on {}: {}{}", address.text(), errno_text(error), way_out(error));
}

SocketAddress local_address(const FileDescriptor& socket) {
    sockaddr_in6 address{};
    socklen_t size = sizeof address;
    getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
    return SocketAddress(reinterpret_cast<sockaddr&>(address));
}

}  // namespace

TcpListener::TcpListener(Reactor& reactor, Dealer& dealer, const PortalGroup& group,
                         const SocketAddress& address, Accepted accepted)
    : dealer_(dealer),
      group_(group),
      accepted_(std::move(accepted)),
      socket_(listen_on(address)),
      watch_(reactor, socket_.get(), EPOLLIN, [this](uint32_t) { accept_some(); }),
      pause_(reactor.shard()) {}

SocketAddress TcpListener::address() const { return local_address(socket_); }

void TcpListener::accept_some() {
    for (int accepted = 0; accepted < accepts_per_turn; ++accepted) {
        sockaddr_in6 peer{};
        socklen_t size = sizeof peer;
        FileDescriptor socket(
            accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (!socket) {
            // A lack of descriptors is reported even when nobody is waiting, so only the first try counts.
            const bool full = errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
            if (full && accepted == 0) make_room(errno);
            return;
        }
        warned_ = false;
        const Endpoints endpoints{group_, local_address(socket),
                                  SocketAddress(reinterpret_cast<sockaddr&>(peer))};
        accepted_(std::move(socket), endpoints);
    }
}

void TcpListener::make_room(int error) {
    if (const auto shard = dealer_.dismiss_stranger()) {
        // Trying again at once would dismiss a stranger in every turn until that shard has closed the first.
        if (*shard != 0) pause(pause_for_other_shard);
        return;
    }
    if (!std::exchange(warned_, true))
        log::warning("iscsi: new connections must wait: {}; raise the limit on open files (ulimit -n)",
                     errno_text(error));
    pause(pause_when_full);
}

void TcpListener::pause(Nanos duration) {
    watch_.set_events(0);
    pause_.start(duration, [this] { watch_.set_events(EPOLLIN); });
}

}  // namespace svc::iscsi
