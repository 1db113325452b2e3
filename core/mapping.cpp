#include "core/mapping.h"

#include <linux/mman.h>
#include <sys/mman.h>

#include "core/error.h"

namespace svc {
namespace {

// Free addresses, found by mapping more than is needed. Another thread may take them first, so only a hint.
void* aligned_hint(size_t size) {
    size_t room = size + huge_page_bytes;
    void* address = mmap(nullptr, room, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) return nullptr;
    munmap(address, room);
    return std::align(huge_page_bytes, size, address, room);
}

}  // namespace

Mapping::Mapping(size_t size, int flags, int descriptor) {
    void* hint = size < huge_page_bytes ? nullptr : aligned_hint(size);
    void* address = mmap(hint, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (address == MAP_FAILED)
        throw Error("cannot map {} KiB of memory ({}); free some, or lower cache.size", size >> 10,
                    errno_text(errno));
    address_ = {static_cast<std::byte*>(address), Unmap{size}};
}

void Mapping::Unmap::operator()(std::byte* address) const { munmap(address, size); }

void prefer_huge_pages(std::span<const std::byte> bytes) {
    void* start = const_cast<std::byte*>(bytes.data());
    size_t size = bytes.size();
    if (std::align(huge_page_bytes, huge_page_bytes, start, size)) madvise(start, size, MADV_COLLAPSE);
}

}  // namespace svc
