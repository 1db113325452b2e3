#include "core/page_buffer.h"

#include <sys/mman.h>

namespace svc {

PageBuffer::PageBuffer(size_t page_count)
    : mapping_(page_count * page_bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1), pages_(page_count) {
    std::byte* const first = bytes().data();
    std::byte** const pages = pages_.data();
    for (size_t i = 0; i < page_count; ++i) pages[i] = first + i * page_bytes;
}

}  // namespace svc
