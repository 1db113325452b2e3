// SRP's information units (INCITS 365-2002), with the RDMA CM login and the immediate data that Linux adds.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/endian.h"
#include "drivers/rdma/dma.h"

namespace svc::srp {

enum class Type : uint8_t {
    login_request = 0x00,
    task_management = 0x01,
    command = 0x02,
    initiator_logout = 0x03,
    credit_response = 0x41,
    target_logout = 0x80,
    credit_request = 0x81,
    login_response = 0xc0,
    response = 0xc1,
    login_reject = 0xc2,
};

inline constexpr uint32_t max_request_bytes = 8260;  // What Linux needs for 8 KiB of immediate data.
inline constexpr uint32_t max_response_bytes = 256;  // A host keeps its first login's value for good.
inline constexpr uint32_t max_sense_bytes = 96;

using PortId = std::array<Be64, 2>;

namespace login_flag {
inline constexpr uint8_t action_mask = 0x03;
inline constexpr uint8_t multichannel = 0x01;
inline constexpr uint8_t immediate_data = 0x80;
}  // namespace login_flag

inline constexpr uint16_t supported_formats = 0x0006;  // Direct and indirect descriptors.

struct NativeLoginRequest {
    Type type;
    std::array<uint8_t, 7> reserved_1;
    Be64 tag;
    Be32 request_bytes;
    std::array<uint8_t, 4> reserved_20;
    Be16 formats;
    uint8_t flags, reserved_27;
    Be16 immediate_offset;
    std::array<uint8_t, 2> reserved_30;
    PortId initiator, target;
};
static_assert(sizeof(NativeLoginRequest) == 64 && offsetof(NativeLoginRequest, initiator) == 32);

// Packed tighter, because the IP header of the connection manager takes 36 of the 92 private bytes.
struct IpLoginRequest {
    Be64 tag;
    Be16 formats;
    uint8_t flags;
    Type type;
    Be32 request_bytes;
    PortId initiator, target;
    Be16 immediate_offset;
    std::array<uint8_t, 6> reserved_50;
};
static_assert(sizeof(IpLoginRequest) == 56 && offsetof(IpLoginRequest, immediate_offset) == 48);

// The start of every other unit, and the whole of a logout or a credit message.
struct Header {
    Type type;
    std::array<uint8_t, 3> reserved_1;
    Be32 value;  // Credits or a reason, by type.
    Be64 tag;
};
static_assert(sizeof(Header) == 16);

inline Header make_header(Type type, uint32_t value, uint64_t tag) {
    Header header{.type = type};
    header.value.set(value);
    header.tag.set(tag);
    return header;
}

enum class OlderChannels : uint8_t { none, ended, kept };

struct LoginResponse {
    Header header;
    Be32 request_bytes, response_bytes;
    Be16 formats;
    uint8_t flags;  // OlderChannels, and `immediate_data`.
    std::array<uint8_t, 25> reserved_27;
};
static_assert(sizeof(LoginResponse) == 52);

enum class RejectReason : uint32_t {
    unspecified = 0x10000,
    no_resources,
    request_too_long,
    unknown_target_port,
    descriptor_format,
    no_multichannel,
    channel_limit,
};

struct LoginReject {
    Header header;
    std::array<uint8_t, 8> reserved_16;
    Be16 formats;
    std::array<uint8_t, 6> reserved_26;
};
static_assert(sizeof(LoginReject) == 32);

enum class LogoutReason : uint32_t { unspecified = 0, invalid_type = 2, unasked_response = 3, replaced = 4 };

enum class DescriptorKind : uint8_t { none, direct, indirect, immediate };

struct Command {
    Type type;
    std::array<uint8_t, 4> reserved_1;
    uint8_t kinds;  // Data-out's in the high nibble.
    uint8_t out_count, in_count;
    Be64 tag;
    std::array<uint8_t, 4> reserved_16;
    Be64 lun;
    uint8_t reserved_28, attribute, reserved_30;
    uint8_t extra_cdb;  // The top six bits count four-byte words.
    std::array<uint8_t, 16> cdb;

    size_t extra_cdb_bytes() const { return extra_cdb & 0xfcU; }
    size_t descriptor_offset() const { return sizeof(Command) + extra_cdb_bytes(); }
};
static_assert(sizeof(Command) == 48 && offsetof(Command, lun) == 20 && offsetof(Command, cdb) == 32);

// The first entries of the table follow it.
struct IndirectDescriptor {
    rdma::RemoteBuffer table;
    Be32 total_bytes;
};
static_assert(sizeof(IndirectDescriptor) == 20);

struct TaskManagementRequest {
    Header header;
    std::array<uint8_t, 4> reserved_16;
    Be64 lun;
    std::array<uint8_t, 2> reserved_28;
    uint8_t function, reserved_31;
    Be64 victim_tag;
    std::array<uint8_t, 8> reserved_40;
};
static_assert(sizeof(TaskManagementRequest) == 48 && offsetof(TaskManagementRequest, victim_tag) == 32);

enum class ManagementCode : uint8_t { complete = 0, unsupported = 4, failed = 5 };

namespace response_flag {
inline constexpr uint8_t has_code = 0x01;
inline constexpr uint8_t has_sense = 0x02;
inline constexpr uint8_t out_overrun = 0x04;
inline constexpr uint8_t out_underrun = 0x08;
inline constexpr uint8_t in_overrun = 0x10;
inline constexpr uint8_t in_underrun = 0x20;
}  // namespace response_flag

// A management code or sense data follows it.
struct ResponseHeader {
    Header header;
    std::array<uint8_t, 2> reserved_16;
    uint8_t flags, status;
    Be32 out_residual, in_residual, sense_bytes, code_bytes;
};
static_assert(sizeof(ResponseHeader) == 36);

}  // namespace svc::srp
