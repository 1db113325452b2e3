// Reading CDBs and composing the data that commands return.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "core/assert.h"
#include "core/endian.h"

namespace svc::scsi {

using Bytes = std::span<const std::byte>;

template <class Field>
constexpr Field field_of(uint64_t value) {
    Field field{};
    field.set(static_cast<decltype(field.get())>(value));
    return field;
}
constexpr Be16 be16(uint64_t value) { return field_of<Be16>(value); }
constexpr Be24 be24(uint64_t value) { return field_of<Be24>(value); }
constexpr Be32 be32(uint64_t value) { return field_of<Be32>(value); }
constexpr Be64 be64(uint64_t value) { return field_of<Be64>(value); }

constexpr uint8_t flag_if(bool condition, uint8_t flag) { return condition ? flag : 0; }

// For bytes whose length has been checked.
template <class T>
T struct_at(Bytes bytes, size_t offset = 0) {
    const std::optional<T> value = read_struct<T>(bytes, offset);
    if (!value) PANIC("a struct lies past the end of its bytes");
    return *value;
}

inline std::string_view text_of(Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

struct Cdb {
    std::array<uint8_t, 16> bytes;

    static constexpr size_t size_for(uint8_t opcode) {
        constexpr std::array<uint8_t, 8> by_group{6, 10, 10, 16, 16, 12, 16, 16};
        return by_group[opcode >> 5];
    }

    size_t size() const { return size_for(bytes[0]); }
    uint8_t service_action() const { return bytes[1] & 0x1f; }
    uint8_t operator[](size_t offset) const { return bytes[offset]; }
    bool has(size_t offset, uint8_t mask) const { return (bytes[offset] & mask) != 0; }
    uint16_t u16(size_t offset) const { return field<Be16>(offset).get(); }
    uint32_t u32(size_t offset) const { return field<Be32>(offset).get(); }
    uint64_t u64(size_t offset) const { return field<Be64>(offset).get(); }

    template <class Field>
    Field field(size_t offset) const {
        return struct_at<Field>(bytes_of(bytes), offset);
    }
};

// Bytes that are put together front to back.
class Composer {
public:
    template <class T>
    void add(const T& value) {
        add_bytes(bytes_of(value));
    }
    void add_bytes(Bytes more) { bytes_.insert(bytes_.end(), more.begin(), more.end()); }
    void add_text(std::string_view text) { add_bytes(std::as_bytes(std::span(text))); }
    void add_zeros(size_t count) { bytes_.resize(size() + count); }

    // Sets the field at `offset` to the number of bytes from `start` on.
    template <class Field>
    void set_length(size_t offset, size_t start) {
        const auto length = field_of<Field>(size() - start);
        std::memcpy(&bytes_[offset], &length, sizeof length);
    }
    // The usual case: a field that counts all that follows it.
    template <class Field>
    void set_length(size_t offset) {
        set_length<Field>(offset, offset + sizeof(Field));
    }

    size_t size() const { return bytes_.size(); }
    const std::vector<std::byte>& bytes() const { return bytes_; }
    void clear() { bytes_.clear(); }
    void reserve(size_t capacity) { bytes_.reserve(capacity); }

private:
    std::vector<std::byte> bytes_;
};

using Be8 = Ordered<uint8_t, std::endian::big>;

}  // namespace svc::scsi
