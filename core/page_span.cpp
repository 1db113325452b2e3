#include "core/page_span.h"

#include <array>
#include <cstring>

#include "core/assert.h"

namespace svc {

void PageSpan::copy_from(const std::byte* source) const {
    for_each_run([&](std::span<std::byte> run) {
        std::memcpy(run.data(), source, run.size());
        source += run.size();
    });
}

void PageSpan::copy_from(PageSpan source) const {
    ASSERT(source.size >= size);
    for_each_run([&](std::span<std::byte> run) {
        const auto bytes = static_cast<uint32_t>(run.size());
        source.subspan(0, bytes).copy_to(run.data());
        source.remove_prefix(bytes);
    });
}

void PageSpan::copy_to(std::byte* destination) const {
    for_each_run([&](std::span<std::byte> run) {
        std::memcpy(destination, run.data(), run.size());
        destination += run.size();
    });
}

void PageSpan::fill_with_zeros() const {
    for_each_run([](std::span<std::byte> run) { std::memset(run.data(), 0, run.size()); });
}

bool PageSpan::is_zero() const {
    for (uint32_t start = 0; start < size; start += page_bytes) {
        bool zero = true;
        subspan(start, std::min(page_bytes, size - start)).for_each_run([&zero](std::span<std::byte> run) {
            zero = zero && std::memcmp(run.data(), zero_span(page_bytes).pages[0], run.size()) == 0;
        });
        if (!zero) return false;
    }
    return true;
}

PageSpan zero_span(uint32_t bytes) {
    // Adjacent, so that a device sees one segment. Never written, so it takes no memory.
    alignas(page_bytes) static std::array<std::byte, max_io_bytes> zeros;
    static auto pages = [] {
        std::array<std::byte*, max_io_bytes / page_bytes> list{};
        for (size_t i = 0; i < list.size(); ++i) list[i] = &zeros[i * page_bytes];
        return list;
    }();
    ASSERT(bytes <= max_io_bytes);
    return {pages.data(), 0, bytes};
}

}  // namespace svc
