#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace svc {

// Owns readable and writable memory from mmap.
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

}  // namespace svc
