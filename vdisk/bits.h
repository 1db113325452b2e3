// A row of bits in memory.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "vdisk/errands.h"

namespace svc::vdisk {

class Bits {
public:
    void resize(uint64_t count) { words_.resize(divide_up(count, 64)); }
    void clear() { std::ranges::fill(words_, 0); }

    bool has(uint64_t bit) const { return (words_[bit / 64] >> bit % 64 & 1) != 0; }
    void assign(Range range, bool value) {
        for (uint64_t bit = range.begin; bit < range.end; ++bit) {
            const uint64_t mask = uint64_t{1} << bit % 64;
            words_[bit / 64] = value ? words_[bit / 64] | mask : words_[bit / 64] & ~mask;
        }
    }

    // The first bit in the range with that value, or else the range's end.
    uint64_t find(Range range, bool value) const {
        for (uint64_t bit = range.begin; bit < range.end; bit = round_up(bit + 1, 64)) {
            const uint64_t rest = (value ? words_[bit / 64] : ~words_[bit / 64]) >> bit % 64;
            if (rest != 0) return std::min(range.end, bit + std::countr_zero(rest));
        }
        return range.end;
    }
    bool any(Range range) const { return find(range, true) < range.end; }
    bool all(Range range) const { return find(range, false) == range.end; }

    std::vector<uint64_t>& words() { return words_; }
    const std::vector<uint64_t>& words() const { return words_; }

private:
    std::vector<uint64_t> words_;
};

}  // namespace svc::vdisk
