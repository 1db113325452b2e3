// iSER as Linux speaks it: RFC 7145's header before every PDU, and no hello.
#pragma once

#include <array>
#include <cstdint>

#include "drivers/iscsi/pdu.h"

namespace svc::iscsi {

// The private data of a connection request, and of its acceptance.
struct IserGreeting {
    static constexpr uint8_t no_zero_based_addresses = 0x80;
    static constexpr uint8_t no_remote_invalidation = 0x40;

    uint8_t flags;
    std::array<uint8_t, 3> reserved;
};
static_assert(sizeof(IserGreeting) == 4);

struct IserHeader {
    static constexpr uint8_t kind_bits = 0xf0;
    static constexpr uint8_t carries_pdu = 0x10;
    static constexpr uint8_t write_key_valid = 0x08;
    static constexpr uint8_t read_key_valid = 0x04;

    struct Buffer {
        Be32 key;
        Be64 address;
    };

    uint8_t flags = carries_pdu;
    std::array<uint8_t, 3> reserved{};
    Buffer write{};  // Its address is that of the first byte that does not come in a PDU.
    Buffer read{};
};
static_assert(sizeof(IserHeader) == 28);

// How every message starts.
struct IserHeaders {
    IserHeader iser;
    Header pdu{};
};
static_assert(sizeof(IserHeaders) == 76);

}  // namespace svc::iscsi
