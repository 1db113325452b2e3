#include "core/socket_address.h"

#include <netdb.h>

#include <array>
#include <charconv>
#include <cstring>

#include "core/error.h"

namespace svc {

SocketAddress::SocketAddress(const sockaddr& address) {
    std::memcpy(&storage_, &address, address.sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof storage_);
    if (family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&storage_.sin6_addr)) return;
    const sockaddr_in plain{AF_INET, storage_.sin6_port, {storage_.sin6_addr.s6_addr32[3]}, {}};
    storage_ = {};
    std::memcpy(&storage_, &plain, sizeof plain);
}

SocketAddress SocketAddress::parse(std::string_view text, uint16_t default_port) {
    const auto refuse = [text](std::string_view why) {
        return Error("\"{}\" {}; write 192.0.2.1:3260 or [2001:db8::1]:3260", text, why);
    };
    std::string_view host = text;
    uint16_t port = default_port;
    if (const size_t colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
        host = text.substr(0, colon);
        if (host.find(':') != std::string_view::npos && !host.starts_with('['))
            throw refuse("is ambiguous, as an IPv6 address needs brackets");
        const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
        if (error != std::errc() || end != text.end()) port = 0;
    }
    if (port == 0) throw refuse("needs a port from 1 to 65535");
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

    const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    if (getaddrinfo(std::string(host).c_str(), nullptr, &hints, &found) != 0)
        throw refuse("does not start with a numeric IP address");
    const SocketAddress address(*found->ai_addr);
    freeaddrinfo(found);
    return address.with_port(port);
}

SocketAddress SocketAddress::with_port(uint16_t port) const {
    SocketAddress other = *this;
    other.storage_.sin6_port = htons(port);
    return other;
}

bool SocketAddress::is_wildcard() const { return host() == "0.0.0.0" || host() == "::"; }

std::string SocketAddress::host() const {
    std::array<char, NI_MAXHOST> name{};
    getnameinfo(get(), size(), name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
    return name.data();
}

std::string SocketAddress::text() const {
    return family() == AF_INET6 ? fmt::format("[{}]:{}", host(), port())
                                : fmt::format("{}:{}", host(), port());
}

}  // namespace svc
