// Page-aligned private memory, for labels, maps and bounce buffers. It starts as zeros and costs nothing
// until it is touched. Making one allocates, so do that off the I/O path.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/mapping.h"
#include "core/page_span.h"

namespace svc {

class PageBuffer {
public:
    explicit PageBuffer(size_t page_count);

    std::span<std::byte> bytes() const { return mapping_.bytes(); }
    PageSpan span(size_t first_page, uint32_t size) { return {&pages_[first_page], 0, size}; }

private:
    Mapping mapping_;
    std::vector<std::byte*> pages_;
};

}  // namespace svc
