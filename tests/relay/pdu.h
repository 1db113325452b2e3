// As much of iSCSI (RFC 7143) as the relay needs. It shares no protocol code with the product, so that a
// mistake in one is not hidden by the same mistake in the other. Digests are not supported.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/endian.h"

namespace svc::relay {

using Bytes = std::vector<uint8_t>;
using Cdb = std::array<uint8_t, 16>;

enum class Opcode : uint8_t {
    command = 0x01,
    task_management = 0x02,
    data_out = 0x05,
    nop_in = 0x20,
    response = 0x21,
    login_response = 0x23,
    data_in = 0x25,
    ready_to_transfer = 0x31,
};

struct Header {
    static constexpr uint8_t final_flag = 0x80, attribute_mask = 0x07;
    static constexpr uint8_t underflow_flag = 0x02, status_flag = 0x01;
    static constexpr uint32_t no_tag = 0xffffffff;

    uint8_t opcode_byte, flags, response, status;
    uint8_t extra_header_words;
    Be24 data_length;
    uint8_t lun_method, lun, lun_rest[6];
    Be32 task_tag;
    Be32 expected_length;  // In a command; elsewhere the target's transfer tag.
    Be32 sequence_number;  // CmdSN or StatSN.
    Be32 expected_sequence_number;
    Cdb cdb;  // In a reply: MaxCmdSN, DataSN, buffer offset and residual.

    Opcode opcode() const { return static_cast<Opcode>(opcode_byte & 0x3f); }
    size_t body_size() const {
        return size_t{4} * extra_header_words + (data_length.get() + 3) / 4 * size_t{4};
    }
    bool ends_command() const {
        return opcode() == Opcode::response || (opcode() == Opcode::data_in && (flags & status_flag) != 0);
    }
};
static_assert(sizeof(Header) == 48);

struct Pdu {
    Header header;
    Bytes body;  // With its padding.

    size_t size() const { return sizeof header + body.size(); }
    void set_data(Bytes data) {
        header.data_length.set(static_cast<uint32_t>(data.size()));
        body = std::move(data);
        body.resize(header.body_size());
    }
};

// A big-endian field of a CDB or of parameter data.
template <class Container>
uint64_t get_field(const Container& bytes, size_t offset, size_t size) {
    uint64_t value = 0;
    for (size_t i = 0; i < size; ++i) value = value << 8 | bytes.at(offset + i);
    return value;
}

template <class Container>
void set_field(Container& bytes, size_t offset, size_t size, uint64_t value) {
    for (size_t i = size; i-- > 0; value >>= 8) bytes.at(offset + i) = static_cast<uint8_t>(value);
}

}  // namespace svc::relay
