// The SCSI commands that the back end sends and the data that it reads, from SPC-5 and SBC-4.
#pragma once

#include <cstring>
#include <vector>

#include "core/endian.h"
#include "drivers/backend/command.h"

namespace svc::backend::wire {

enum Opcode : uint8_t {
    test_unit_ready = 0x00,
    inquiry = 0x12,

    synchronize_cache_10 = 0x35,
    unmap = 0x42,
    mode_sense_10 = 0x5a,
    persistent_reserve_in = 0x5e,
    persistent_reserve_out = 0x5f,
    read_16 = 0x88,
    write_16 = 0x8a,
    write_same_16 = 0x93,
    service_action_in = 0x9e,
    maintenance_in = 0xa3,
    maintenance_out = 0xa4,
};

inline constexpr uint8_t fua_bit = 0x08;
inline constexpr uint8_t unmap_bit = 0x08;
inline constexpr uint8_t read_capacity_16 = 0x10;
inline constexpr uint8_t target_port_groups = 0x0a;
inline constexpr uint8_t write_exclusive_all_registrants = 0x07;

inline constexpr uint8_t supported_pages = 0x00;
inline constexpr uint8_t serial_number_page = 0x80;
inline constexpr uint8_t identification_page = 0x83;
inline constexpr uint8_t block_limits_page = 0xb0;
inline constexpr uint8_t provisioning_page = 0xb2;
inline constexpr uint8_t positioning_ranges_page = 0xb9;
inline constexpr uint8_t caching_page = 0x08;

// A command whose only number is its data length, in the place that its size dictates.
inline ScsiRequest::Cdb cdb(Opcode opcode, uint8_t action, uint8_t detail, size_t length) {
    ScsiRequest::Cdb bytes{opcode, action, detail};
    const size_t last = std::array<size_t, 6>{4, 8, 8, 0, 13, 9}[opcode >> 5];
    bytes[last - 1] = static_cast<uint8_t>(length >> 8);
    bytes[last] = static_cast<uint8_t>(length);
    return bytes;
}

struct BlockCdb {
    uint8_t opcode, flags;
    Be64 block;
    Be32 blocks;
    uint8_t group, control;
};
static_assert(sizeof(BlockCdb) == sizeof(ScsiRequest::Cdb));

struct UnmapList {
    Be16 data_length, descriptors_length;
    Be32 reserved;
    Be64 block;
    Be32 blocks, descriptor_reserved;
};
static_assert(sizeof(UnmapList) == sizeof(Command::parameters));

struct ReserveList {
    Be64 key, action_key, reserved;
};
static_assert(sizeof(ReserveList) == 24);

struct KeysHeader {
    Be32 generation, length;
};

struct StandardInquiry {
    uint8_t peripheral;
    std::array<uint8_t, 4> unused;
    uint8_t features;  // Bits 4 and 5: implicit and explicit ALUA.
    std::array<uint8_t, 2> more_features;
    std::array<char, 8> vendor;
    std::array<char, 16> product;
};
static_assert(sizeof(StandardInquiry) == 32);

struct Capacity16 {
    Be64 last_block;
    Be32 block_bytes;
};

struct BlockLimits {
    std::array<uint8_t, 8> header;
    Be32 max_transfer, optimal_transfer, max_prefetch, max_unmap, max_unmap_descriptors, unmap_granularity,
        unmap_alignment;
    Be64 max_write_same;
};
static_assert(offsetof(BlockLimits, max_unmap) == 20 && offsetof(BlockLimits, max_write_same) == 36);

struct Provisioning {
    static constexpr uint8_t has_unmap = 0x80, has_write_same_unmap = 0x40, reads_zeros = 0x04;
    std::array<uint8_t, 5> header;
    uint8_t flags;
};

struct PositioningRange {
    static constexpr size_t first_offset = 64;
    std::array<uint8_t, 8> header;
    Be64 first_block, blocks, reserved;
};
static_assert(sizeof(PositioningRange) == 32);

struct PortGroup {
    uint8_t state, supported;
    Be16 id;
    std::array<uint8_t, 3> unused;
    uint8_t port_count;  // Four bytes for each follow.
};
static_assert(sizeof(PortGroup) == 8);

struct ModeHeader {
    static constexpr uint8_t has_fua = 0x10;
    Be16 length;
    uint8_t medium, flags;
    Be16 reserved, descriptors_length;
};
static_assert(sizeof(ModeHeader) == 8);

struct CachingPage {
    static constexpr uint8_t write_cache = 0x04;
    uint8_t code, length, flags;
};

// A disk may return less than a whole structure, and what it leaves out counts as zeros.
template <class T>
T padded(const std::vector<uint8_t>& bytes, size_t offset = 0) {
    T value{};
    if (offset < bytes.size())
        std::memcpy(&value, &bytes[offset], std::min(sizeof value, bytes.size() - offset));
    return value;
}

}  // namespace svc::backend::wire
