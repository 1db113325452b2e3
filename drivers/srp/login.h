// A login request, from either of its two layouts, and the answers to it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "drivers/srp/wire.h"

namespace svc::srp {

struct Refusal {
    RejectReason reason;
    std::string why;
};

struct Login {
    // Nothing if the private data is no login request.
    static std::optional<Login> parse(std::span<const std::byte> private_data, bool native);

    // Nothing if the port of that name can serve it.
    std::optional<Refusal> check(const std::string& port_name) const;
    LoginResponse response(uint32_t credits, OlderChannels older) const;
    LoginReject reject(RejectReason reason) const;

    uint64_t tag = 0;
    std::string initiator;  // Each port as 32 hex digits.
    std::string target;
    uint32_t request_bytes = 0;
    uint16_t formats = 0;
    uint8_t action = 0;
    bool wants_immediate = false;
    uint16_t immediate_offset = 0;  // 0 unless immediate data is granted.
};

std::string port_name(uint64_t high, uint64_t low);

}  // namespace svc::srp
