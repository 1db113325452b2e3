#include "drivers/fabric/lobby.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <string>

#include "core/error.h"
#include "drivers/fabric/tls_stream.h"

namespace svc::fabric {
namespace {

int option_of(int socket, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
}

bool is_tcp(int socket) { return option_of(socket, SO_PROTOCOL) == IPPROTO_TCP; }

uint16_t port_of(int socket) {
    sockaddr_in6 local{};  // IPv4 has its port in the same place.
    socklen_t size = sizeof local;
    getsockname(socket, reinterpret_cast<sockaddr*>(&local), &size);
    return ntohs(local.sin6_port);
}

// Moves `text` on to the number.
template <class T>
bool read_field(std::string_view& text, std::string_view label, T& value, int base) {
    const size_t at = text.find(label);
    if (at == std::string_view::npos) return false;
    text.remove_prefix(std::min(text.find_first_not_of(' ', at + label.size()), text.size()));
    return std::from_chars(text.data(), text.data() + text.size(), value, base).ec == std::errc{};
}

}  // namespace

Lobby::Lobby(Shard& shard, int epoll, Nanos patience)
    : shard_(shard),
      epoll_(epoll),
      patience_(patience),
      listing_(open(fmt::format("/proc/self/fdinfo/{}", epoll).c_str(), O_RDONLY | O_CLOEXEC)),
      timer_(shard) {
    if (!listing_ || members().empty())
        throw Error("the fabric provider tcp needs /proc/self/fdinfo; mount /proc");
    inspect();
}

std::vector<Lobby::Member> Lobby::members() const {
    std::string text;
    std::array<char, 4096> piece;
    for (ssize_t size = 0;
         (size = pread(listing_.get(), piece.data(), piece.size(), static_cast<off_t>(text.size()))) > 0;)
        text.append(piece.data(), static_cast<size_t>(size));

    std::vector<Member> found;
    std::string_view rest = text;
    for (Member member{}; read_field(rest, "tfd:", member.descriptor, 10) &&
                          read_field(rest, "data:", member.context, 16) &&
                          read_field(rest, "ino:", member.inode, 16);)
        found.push_back(member);
    return found;
}

void Lobby::admit(Member member) {
    const int socket = member.descriptor;
    if (!is_tcp(socket)) return;
    if (option_of(socket, SO_ACCEPTCONN)) {
        // Callers stay with the kernel until they speak, so a flood cannot push out a partner that is about
        // to.
        const int seconds = static_cast<int>(patience_ / second);
        setsockopt(socket, IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
        port_ = port_of(socket);
        return;
    }
    fcntl(socket, F_SETFL, O_NONBLOCK);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    if (take_site_ && is_from_site(socket) && pass_on(member)) return;
    callers_.push_back({member, shard_.now() + patience_});
}

bool Lobby::is_from_site(int socket) const {
    char first = 0;
    return port_of(socket) == port_ && recv(socket, &first, 1, MSG_PEEK) == 1 &&
           first == Preamble::our_magic[0];
}

// The provider cannot be asked to let go of a socket, so one that has hung up takes its number and its place
// in the epoll set. The provider then frees what it kept for the caller.
bool Lobby::pass_on(Member member) {
    FileDescriptor taken(fcntl(member.descriptor, F_DUPFD_CLOEXEC, 0));
    std::array<int, 2> ends{};
    if (!taken || socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
        return false;
    const FileDescriptor hung_up(ends[0]);
    close(ends[1]);
    epoll_ctl(epoll_, EPOLL_CTL_DEL, member.descriptor, nullptr);
    const bool replaced = dup3(hung_up.get(), member.descriptor, O_CLOEXEC) >= 0;
    epoll_event event{EPOLLIN, {.u64 = member.context}};
    epoll_ctl(epoll_, EPOLL_CTL_ADD, member.descriptor, &event);
    if (replaced) take_site_(std::move(taken));
    return replaced;
}

void Lobby::inspect() {
    const std::vector<Member> before = std::exchange(known_, members());
    std::erase_if(callers_, [&](const Caller& caller) { return !std::ranges::count(known_, caller.socket); });
    for (const Member& member : known_)
        if (!std::ranges::count(before, member)) admit(member);

    while (!callers_.empty() && (callers_.size() > capacity || callers_.front().deadline <= shard_.now())) {
        shutdown(callers_.front().socket.descriptor, SHUT_RDWR);
        callers_.erase(callers_.begin());
    }
    if (callers_.empty())
        timer_.cancel();
    else
        timer_.start(callers_.front().deadline - shard_.now(), [this] { inspect(); });
}

void Lobby::dismiss_all() {
    for (const Member& member : members())
        if (is_tcp(member.descriptor)) shutdown(member.descriptor, SHUT_RDWR);
}

}  // namespace svc::fabric
