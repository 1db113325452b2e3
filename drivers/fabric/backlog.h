// Bytes that wait to be encrypted, in pieces of one TLS record. Pieces are reused, so it allocates only when
// it grows longer than it has been.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <span>

namespace svc::fabric {

class Backlog {
public:
    static constexpr size_t piece_bytes = 16 << 10;

    size_t size() const { return size_; }

    void append(std::span<const std::byte> bytes) {
        size_ += bytes.size();
        while (!bytes.empty()) {
            if (pieces_.empty() || end_ == piece_bytes) add_piece();
            const size_t count = std::min(bytes.size(), piece_bytes - end_);
            std::memcpy(&pieces_.back()[end_], bytes.data(), count);
            end_ += count;
            bytes = bytes.subspan(count);
        }
    }

    // It may grow, but stays where it is until `consume`.
    std::span<const std::byte> front() const {
        return std::span(pieces_.front()).subspan(start_, std::min(size_, piece_bytes - start_));
    }

    // Of `front`.
    void consume(size_t count) {
        size_ -= count;
        start_ += count;
        if (start_ < piece_bytes && size_ > 0) return;
        spare_.splice(spare_.begin(), pieces_, pieces_.begin());
        start_ = 0;
    }

private:
    void add_piece() {
        if (spare_.empty()) spare_.emplace_front();
        pieces_.splice(pieces_.end(), spare_, spare_.begin());
        end_ = 0;
    }

    std::list<std::array<std::byte, piece_bytes>> pieces_;
    std::list<std::array<std::byte, piece_bytes>> spare_;
    size_t start_ = 0;  // In the first piece.
    size_t end_ = 0;    // In the last.
    size_t size_ = 0;
};

}  // namespace svc::fabric
