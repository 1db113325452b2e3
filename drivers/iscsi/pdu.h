// iSCSI's basic header segment (RFC 7143, section 11). `Header` is the layout that most PDUs share; those
// that differ have a struct of their own, reached with `std::bit_cast`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/endian.h"

namespace svc::iscsi {

enum class Opcode : uint8_t {
    nop_out = 0x00,
    command = 0x01,
    task_request = 0x02,
    login_request = 0x03,
    text_request = 0x04,
    data_out = 0x05,
    logout_request = 0x06,
    nop_in = 0x20,
    response = 0x21,
    task_response = 0x22,
    login_response = 0x23,
    text_response = 0x24,
    data_in = 0x25,
    logout_response = 0x26,
    ready_to_transfer = 0x31,
    reject = 0x3f,
};

inline constexpr uint32_t no_tag = 0xffffffff;

namespace flag {
inline constexpr uint8_t immediate = 0x40;  // In the opcode's byte.
inline constexpr uint8_t final = 0x80;
inline constexpr uint8_t transit = 0x80;    // Login.
inline constexpr uint8_t continued = 0x40;  // Login and text.
inline constexpr uint8_t read = 0x40;
inline constexpr uint8_t write = 0x20;
inline constexpr uint8_t overflow = 0x04;
inline constexpr uint8_t underflow = 0x02;
inline constexpr uint8_t has_status = 0x01;  // Data-In.
}  // namespace flag

struct Header {
    uint8_t code;
    uint8_t flags;
    uint8_t response;
    uint8_t status;
    uint8_t extra_header_words;
    Be24 data_length;
    Be64 lun;
    Be32 task_tag;
    Be32 transfer_tag;
    Be32 sn;           // CmdSN from the host, StatSN from us.
    Be32 expected_sn;  // ExpStatSN from the host, ExpCmdSN from us.
    Be32 max_command_sn;
    Be32 data_sn;  // R2TSN in an R2T; ExpDataSN in a response.
    Be32 offset;
    Be32 count;  // The residual, or the length that an R2T asks for.

    Opcode opcode() const { return static_cast<Opcode>(code & 0x3f); }
    bool immediate() const { return (code & flag::immediate) != 0; }
    bool has(uint8_t bit) const { return (flags & bit) != 0; }
};
static_assert(sizeof(Header) == 48 && offsetof(Header, task_tag) == 16 && offsetof(Header, data_sn) == 36);

inline Header make_header(Opcode opcode, uint32_t task_tag, uint8_t flags = flag::final) {
    Header header{.code = static_cast<uint8_t>(opcode), .flags = flags};
    header.task_tag.set(task_tag);
    return header;
}

struct CommandHeader {
    std::array<uint8_t, 20> common;
    Be32 transfer_length;
    std::array<uint8_t, 8> numbers;
    std::array<uint8_t, 16> cdb;
};
static_assert(sizeof(CommandHeader) == sizeof(Header) && offsetof(CommandHeader, cdb) == 32);

struct TaskRequestHeader {
    std::array<uint8_t, 20> common;
    Be32 victim_tag;
    std::array<uint8_t, 8> numbers;
    Be32 victim_sn;
    std::array<uint8_t, 12> unused;
};
static_assert(sizeof(TaskRequestHeader) == sizeof(Header) && offsetof(TaskRequestHeader, victim_sn) == 32);

// What starts each additional header segment. `length` counts `first_byte` and what follows it.
struct ExtraHeader {
    static constexpr uint8_t extended_cdb = 1;
    Be16 length;
    uint8_t type;
    uint8_t first_byte;
};
static_assert(sizeof(ExtraHeader) == 4);

struct LoginHeader {
    uint8_t code;
    uint8_t flags;
    uint8_t highest_version;
    uint8_t lowest_version;
    std::array<uint8_t, 4> lengths;
    Ordered<uint64_t, std::endian::big, 6> isid;
    Be16 session_handle;
    Be32 task_tag;
    Be16 connection_id;
    std::array<uint8_t, 14> numbers;
    Be16 status;
    std::array<uint8_t, 10> reserved;
};
static_assert(sizeof(LoginHeader) == sizeof(Header) && offsetof(LoginHeader, status) == 36);

enum class RejectReason : uint8_t {
    data_digest_error = 0x02,
    protocol_error = 0x04,
    not_supported = 0x05,
    too_many_immediate_commands = 0x06,
    invalid_field = 0x09,
};

constexpr uint32_t padding_after(uint32_t bytes) { return -bytes % 4; }

// How far sequence number `to` lies beyond `from`, across a wrap.
constexpr int32_t distance(uint32_t from, uint32_t to) { return static_cast<int32_t>(to - from); }

}  // namespace svc::iscsi
