#include "core/mapping.h"

#include <sys/mman.h>

#include "core/error.h"

namespace svc {

Mapping::Mapping(size_t size, int flags, int descriptor) {
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, descriptor, 0);
    if (address == MAP_FAILED)
        throw Error("cannot map {} KiB of memory ({}); free some, or lower cache.size", size >> 10,
                    errno_text(errno));
    address_ = {static_cast<std::byte*>(address), Unmap{size}};
}

void Mapping::Unmap::operator()(std::byte* address) const { munmap(address, size); }

}  // namespace svc
