#include "drivers/rdma/address.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/error.h"

namespace svc::rdma {
namespace {

constexpr std::string_view native_prefix = "ib:";

bool consume(std::string_view& text, std::string_view prefix) {
    while (text.starts_with(' ')) text.remove_prefix(1);
    if (!text.starts_with(prefix)) return false;
    text.remove_prefix(prefix.size());
    return true;
}

uint16_t parse_partition(const std::string_view option) {
    std::string_view digits = option;
    if (consume(digits, "pkey=")) {
        consume(digits, "0x");
        uint16_t key = 0;
        const auto [end, error] = std::from_chars(digits.begin(), digits.end(), key, 16);
        if (error == std::errc() && end == digits.end()) return key;
    }
    throw Error("'{}' is not a partition key: write up to four hex digits, as in pkey=8001", option);
}

}  // namespace

Address Address::parse(std::string_view text, uint16_t default_port) {
    std::string lower(text);
    std::ranges::transform(lower, lower.begin(), [](unsigned char letter) { return std::tolower(letter); });
    std::string_view rest = lower;
    if (!consume(rest, native_prefix)) return {SocketAddress::parse(text, default_port)};

    const size_t comma = rest.find(',');
    Address address{SocketAddress::parse(rest.substr(0, comma), default_port), true};
    if (address.socket.family() != AF_INET6 || address.socket.is_wildcard())
        throw Error("'{}' names no GID: write one that ibstatus shows, as in ib:[fe80::2:c903:a0:5de1]:5555",
                    text);
    if (comma != std::string_view::npos) address.partition = parse_partition(rest.substr(comma + 1));
    return address;
}

std::string Address::text() const {
    if (!native) return socket.text();
    if (partition == default_partition) return fmt::format("{}{}", native_prefix, socket.text());
    return fmt::format("{}{},pkey={:04x}", native_prefix, socket.text(), partition);
}

std::string Address::gid() const {
    const in6_addr& bytes = reinterpret_cast<const sockaddr_in6*>(socket.get())->sin6_addr;
    return fmt::format("{:02x}", fmt::join(bytes.s6_addr, ""));
}

}  // namespace svc::rdma
