// Numbers in wire and disk formats. They are stored as bytes, so a struct of them needs no packing and none
// can be read without its swap.
#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>

namespace svc {

template <std::unsigned_integral T, std::endian Order, size_t Size = sizeof(T)>
struct Ordered {
    std::array<uint8_t, Size> bytes;

    constexpr T get() const {
        T value = 0;
#pragma GCC unroll 8
        for (size_t i = 0; i < Size; ++i) value |= static_cast<T>(T{bytes[i]} << shift(i));
        return value;
    }

    constexpr void set(T value) {
#pragma GCC unroll 8
        for (size_t i = 0; i < Size; ++i) bytes[i] = static_cast<uint8_t>(value >> shift(i));
    }

    static constexpr size_t shift(size_t i) { return 8 * (Order == std::endian::big ? Size - 1 - i : i); }
};

using Be16 = Ordered<uint16_t, std::endian::big>;
using Be24 = Ordered<uint32_t, std::endian::big, 3>;
using Be32 = Ordered<uint32_t, std::endian::big>;
using Be64 = Ordered<uint64_t, std::endian::big>;
using Le32 = Ordered<uint32_t, std::endian::little>;
using Le64 = Ordered<uint64_t, std::endian::little>;

// A copy of the struct at `offset`, or nothing if the bytes end too soon.
template <class T>
    requires std::has_unique_object_representations_v<T>
std::optional<T> read_struct(std::span<const std::byte> bytes, size_t offset = 0) {
    if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) return std::nullopt;
    T value;
    std::memcpy(&value, bytes.data() + offset, sizeof value);
    return value;
}

template <class T>
    requires std::has_unique_object_representations_v<T>
std::span<const std::byte, sizeof(T)> bytes_of(const T& value) {
    return std::as_bytes(std::span<const T, 1>(&value, 1));
}

}  // namespace svc
