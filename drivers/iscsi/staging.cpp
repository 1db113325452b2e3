#include "drivers/iscsi/staging.h"

#include <cstring>
#include <numeric>
#include <utility>

namespace svc::iscsi {

StagingPool::StagingPool(uint32_t pages, uint32_t kept_pages)
    : memory_(pages), next_(pages), free_pages_(pages), kept_pages_(kept_pages) {
    std::iota(next_.begin(), next_.end(), 1);
}

bool StagedBytes::append(std::span<const std::byte> bytes, uint32_t bytes_to_come) {
    if (pages_ == 0 && !reserve(bytes_to_come)) return false;
    size_ += static_cast<uint32_t>(bytes.size());
    while (!bytes.empty()) {
        const std::span<std::byte> part = advance(tail_, bytes.size());
        std::memcpy(part.data(), bytes.data(), part.size());
        bytes = bytes.subspan(part.size());
    }
    return true;
}

uint32_t StagedBytes::move_to(PageSpan destination) {
    const uint32_t total = std::min(size_, destination.size);
    for (uint32_t moved = 0; moved < total;) {
        const std::span<std::byte> part = advance(head_, total - moved);
        destination.subspan(moved, static_cast<uint32_t>(part.size())).copy_from(part.data());
        moved += static_cast<uint32_t>(part.size());
    }
    size_ -= total;
    if (size_ == 0) clear();
    return total;
}

bool StagedBytes::reserve(uint32_t bytes) {
    StagingPool& pool = account_.pool;
    const auto pages = static_cast<uint32_t>(divide_up(bytes, page_bytes));
    if (pool.free_pages_ < pages + (account_.pages > 0 ? pool.kept_pages_ : 0)) return false;
    first_page_ = pool.first_free_;
    for (pages_ = 0; pages_ < pages; ++pages_)
        last_page_ = std::exchange(pool.first_free_, pool.next_[pool.first_free_]);
    pool.free_pages_ -= pages;
    account_.pages += pages;
    head_ = tail_ = {first_page_, 0};
    return true;
}

void StagedBytes::release() {
    StagingPool& pool = account_.pool;
    pool.next_[last_page_] = std::exchange(pool.first_free_, first_page_);
    pool.free_pages_ += pages_;
    account_.pages -= pages_;
    pages_ = size_ = 0;
}

std::span<std::byte> StagedBytes::advance(Cursor& cursor, size_t most) const {
    if (cursor.offset == page_bytes) cursor = {account_.pool.next_[cursor.page], 0};
    const std::span part(account_.pool.address(cursor.page) + cursor.offset,
                         std::min<size_t>(most, page_bytes - cursor.offset));
    cursor.offset += static_cast<uint32_t>(part.size());
    return part;
}

}  // namespace svc::iscsi
