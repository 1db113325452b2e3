#include "drivers/fabric/lobby.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <string>

#include "core/error.h"

namespace svc::fabric {
namespace {

int option_of(int socket, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
}

bool is_tcp(int socket) { return option_of(socket, SO_PROTOCOL) == IPPROTO_TCP; }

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
    for (Member member{};
         read_field(rest, "tfd:", member.descriptor, 10) && read_field(rest, "ino:", member.inode, 16);)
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
        return;
    }
    fcntl(socket, F_SETFL, O_NONBLOCK);
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    callers_.push_back({member, shard_.now() + patience_});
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
