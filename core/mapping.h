#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace svc {

inline constexpr size_t huge_page_bytes = 2 << 20;

// Owns readable and writable memory from mmap. A large one is placed so that it can have huge pages.
class Mapping {
public:
    Mapping() = default;
    // Throws Error.
    Mapping(size_t size, int flags, int descriptor);

    std::span<std::byte> bytes() const { return {address_.get(), address_.get_deleter().size}; }

private:
    struct Unmap {
        void operator()(std::byte* address) const;
        size_t size;
    };

    std::unique_ptr<std::byte, Unmap> address_{nullptr, Unmap{}};
};

// Has the kernel move the whole huge pages within `bytes` into such, which spares random access most of its
// TLB misses. Only advice: the contents stay the same either way.
void prefer_huge_pages(std::span<const std::byte> bytes);

}  // namespace svc
