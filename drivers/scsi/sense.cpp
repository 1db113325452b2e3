#include "drivers/scsi/sense.h"

#include "drivers/scsi/wire.h"

namespace svc::scsi {

namespace {

constexpr uint8_t valid = 0x80;

struct FieldPointer {
    uint8_t flags;
    Be16 byte;
};

struct FixedSense {
    uint8_t format, obsolete, key;
    Be32 information;
    uint8_t additional_length = 10;
    Be32 command_specific;
    Be16 code;
    uint8_t replaceable_unit;
    FieldPointer pointer;
};
static_assert(sizeof(FixedSense) == 18);

struct DescriptorHeader {
    uint8_t format = 0x72, key;
    Be16 code;
    Be32 additional_length;
};

struct SenseWithInformation {
    DescriptorHeader header;
    uint8_t type = 0x00, length = 10, flags = valid, reserved;
    Be64 information;
};
static_assert(sizeof(SenseWithInformation) == sizeof(SenseBuffer));

struct SenseWithPointer {
    DescriptorHeader header;
    uint8_t type = 0x02, length = 6;
    Be16 reserved;
    FieldPointer pointer;
    uint8_t padding;
};
static_assert(sizeof(SenseWithPointer) == 16);

FieldPointer pointer_of(Sense sense) {
    constexpr uint8_t in_cdb = 0x40;
    switch (sense.detail) {
        case Sense::Detail::cdb_byte: return {valid | in_cdb, be16(sense.value)};
        case Sense::Detail::parameter_byte: return {valid, be16(sense.value)};
        default: return {};
    }
}

}  // namespace

Sense sense_of(Attention attention) {
    constexpr auto codes = std::to_array<uint16_t>(
        {0x2900, 0x2903, 0x2907, 0x2f00, 0x2a05, 0x2a03, 0x2a04, 0x2a06, 0x2a09, 0x2a01, 0x3f03, 0x3f0e});
    static_assert(codes.size() == static_cast<size_t>(Attention::luns_changed) + 1);
    return {0x6, codes[static_cast<size_t>(attention)]};
}

Attention Attentions::take() {
    const auto first = static_cast<Attention>(std::countr_zero(pending_));
    pending_ &= has_reset() ? ~resets : pending_ - 1;
    return first;
}

Bytes encode(Sense sense, bool descriptor_format, SenseBuffer& buffer) {
    const auto put = [&](const auto& data) {
        std::memcpy(buffer.data(), &data, sizeof data);
        return Bytes(buffer).first(sizeof data);
    };
    const bool informs = sense.detail == Sense::Detail::information;
    // After a reset or a change of modes the host cannot know which format is set, so SPC fixes it.
    const bool always_fixed = sense.code >> 8 == 0x29 || sense.code == 0x2a01;
    if (!descriptor_format || always_fixed)
        return put(FixedSense{.format = static_cast<uint8_t>(0x70 | flag_if(informs, valid)),
                              .key = sense.key,
                              .information = be32(informs ? sense.value : 0),
                              .code = be16(sense.code),
                              .pointer = pointer_of(sense)});
    const auto header = [&](size_t size) {
        return DescriptorHeader{.key = sense.key,
                                .code = be16(sense.code),
                                .additional_length = be32(size - sizeof(DescriptorHeader))};
    };
    if (sense.detail == Sense::Detail::none) return put(header(sizeof(DescriptorHeader)));
    if (informs)
        return put(SenseWithInformation{.header = header(sizeof(SenseWithInformation)),
                                        .information = be64(sense.value)});
    return put(SenseWithPointer{.header = header(sizeof(SenseWithPointer)), .pointer = pointer_of(sense)});
}

}  // namespace svc::scsi
