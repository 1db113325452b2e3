#include "core/page_buffer.h"

#include <sys/mman.h>

#include <new>

#include "core/assert.h"

namespace svc {

PageBuffer::PageBuffer(size_t page_count) : pages_(page_count) {
    ASSERT(page_count > 0);
    void* memory =
        mmap(nullptr, page_count * page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    for (size_t i = 0; i < page_count; ++i) pages_[i] = static_cast<std::byte*>(memory) + i * page_bytes;
}

PageBuffer::~PageBuffer() { munmap(bytes().data(), bytes().size()); }

}  // namespace svc
