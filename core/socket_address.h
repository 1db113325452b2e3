// An IPv4 or IPv6 address and port, as typed in the configuration and printed in logs.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace svc {

class SocketAddress {
public:
    SocketAddress() = default;
    // Copies an AF_INET or AF_INET6 address; an IPv4-mapped one becomes plain IPv4.
    explicit SocketAddress(const sockaddr& address);
    // "192.0.2.1:3260" or "[2001:db8::1]:3260"; without a port, `default_port` if that is not 0. Throws
    // Error.
    static SocketAddress parse(std::string_view text, uint16_t default_port = 0);

    const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
    socklen_t size() const { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6); }
    int family() const { return storage_.sin6_family; }
    uint16_t port() const { return ntohs(storage_.sin6_port); }
    SocketAddress with_port(uint16_t port) const;
    bool is_wildcard() const;

    std::string host() const;  // Without brackets.
    std::string text() const;
    bool operator==(const SocketAddress& other) const { return text() == other.text(); }

private:
    sockaddr_in6 storage_{};  // Its family and port lie where sockaddr_in has them.
};

}  // namespace svc
