// Closed-loop loads on a BlockDevice.
#pragma once

#include <algorithm>
#include <deque>

#include "core/block_device.h"
#include "core/page_buffer.h"
#include "tests/support/test_shard.h"

namespace svc::backend::test {

inline constexpr uint64_t first_free_sector = 2048;

// Reads, writes and unmaps of any size and alignment, checked against a model. Requests in flight never
// overlap, but do share 4,096-byte blocks.
class VerifiedLoad {
public:
    VerifiedLoad(BlockDevice& device, uint64_t seed, uint32_t depth = 8, uint64_t sectors = 512,
                 uint64_t start = first_free_sector)
        : device_(device), start_(start), dice_(seed), stamps_(sectors), busy_(sectors), slots_(depth) {
        for (Slot& slot : slots_) issue(slot);
    }

    // For a range that was written before. Call it at once.
    void expect_anything() { std::ranges::fill(stamps_, unknown); }
    void stop() { stopping_ = true; }
    bool stopped() const { return in_flight_ == 0; }

    uint64_t completed = 0;
    uint64_t errors = 0;
    uint64_t wrong_sectors = 0;

private:
    static constexpr uint64_t max_sectors = 40;
    static constexpr uint64_t unknown = -1;

    struct Slot {
        BlockIo io;
        PageBuffer buffer{max_sectors / page_sectors + 1};
        uint64_t stamp = 0;
    };

    void issue(Slot& slot) {
        BlockIo& io = slot.io;
        uint64_t first = 0;
        const uint64_t unit = dice_.one_in(2) ? page_sectors : 1;
        do {
            io.sectors = unit * (1 + dice_.below(max_sectors / unit));
            first = dice_.one_in(2) ? last_end_ : round_down(dice_.below(stamps_.size()), unit);
        } while (first + io.sectors > stamps_.size() ||
                 std::count(&busy_[first], &busy_[first] + io.sectors, 1) > 0);
        std::fill_n(&busy_[first], io.sectors, 1);
        last_end_ = first + io.sectors;
        io.sector = start_ + first;
        io.operation = dice_.one_in(2) ? Operation::read : Operation::write;
        if (dice_.one_in(10)) io.operation = dice_.one_in(4) ? Operation::discard : Operation::unmap;
        io.data = slot.buffer.span(0, io.sectors * sector_bytes);
        io.data.offset =
            (dice_.one_in(4) ? dice_.below(page_sectors) : io.sector % page_sectors) * sector_bytes;
        slot.stamp = io.operation == Operation::unmap ? 0 : ++last_stamp_;
        for (uint64_t i = 0; i < io.sectors; ++i) word(slot, i) = slot.stamp << 20 | i;
        io.done = [this, &slot] { on_done(slot); };
        ++in_flight_;
        device_.submit(io);
    }

    static uint64_t& word(Slot& slot, uint64_t sector) {
        return *reinterpret_cast<uint64_t*>(
            &slot.buffer.bytes()[slot.io.data.offset + sector * sector_bytes]);
    }

    void on_done(Slot& slot) {
        const BlockIo& io = slot.io;
        const uint64_t first = io.sector - start_;
        const bool good = io.status == Status::ok;
        for (uint64_t i = 0; i < io.sectors; ++i) {
            uint64_t& stamp = stamps_[first + i];
            busy_[first + i] = 0;
            if (io.operation == Operation::read) {
                // Once seen, even what a failed write left behind must stay.
                if (good && stamp != unknown && stamp != word(slot, i)) ++wrong_sectors;
                if (good) stamp = word(slot, i);
            } else if (!good || io.operation == Operation::discard) {
                stamp = unknown;
            } else {
                stamp = io.operation == Operation::unmap ? 0 : word(slot, i);
            }
        }
        ++(good ? completed : errors);
        --in_flight_;
        if (good && !stopping_) issue(slot);
    }

    BlockDevice& device_;
    const uint64_t start_;
    svc::test::SeededRandom dice_;
    std::vector<uint64_t> stamps_;
    std::vector<uint8_t> busy_;
    std::deque<Slot> slots_;
    uint64_t last_stamp_ = 0;
    uint64_t last_end_ = 0;
    uint32_t in_flight_ = 0;
    bool stopping_ = false;
};

struct Request : BlockIo {
    Request(BlockDevice& device, Operation what, uint64_t first, uint8_t fill = 0) {
        std::ranges::fill(buffer.bytes(), std::byte{fill});
        operation = what;
        sector = first;
        sectors = page_sectors;
        data = buffer.span(0, page_bytes);
        done = [this] { finished = true; };
        device.submit(*this);
    }

    Status wait(svc::test::TestShard& shard) {
        ASSERT(shard.run_until([this] { return finished; }));
        return status;
    }

    PageBuffer buffer{1};
    bool finished = false;
};

struct Pattern {
    uint32_t depth = 32;
    uint32_t kib = 64;
    bool sequential = false;
    uint64_t first = first_free_sector;
    uint64_t sectors = 1 << 20;
    uint64_t owner = 1;
    uint16_t weight = 100;
    Nanos pace = 0;  // If set, requests come one by one, this far apart, as from a host.
};

// Reads that are only counted.
class Flood {
public:
    Flood(svc::test::TestShard& shard, BlockDevice& device, const Pattern& pattern)
        : shard_(shard), device_(device), pattern_(pattern), running_(pattern.depth) {
        for (uint32_t i = 0; i < pattern.depth; ++i) issue_soon(slots_.emplace_back(shard));
    }

    ~Flood() {
        stop();
        ASSERT(shard_.run_until([this] { return running_ == 0; }));
    }

    void stop() { stopping_ = true; }
    // Since the last call.
    double take_megabytes() { return static_cast<double>(std::exchange(bytes_, 0)) / 1e6; }
    // Of any one request, finished or not.
    Nanos longest_wait() const {
        Nanos longest = longest_wait_;
        for (const Slot& slot : slots_) longest = std::max(longest, shard_.now() - slot.issued);
        return longest;
    }

private:
    struct Slot {
        explicit Slot(Shard& shard) : timer(shard), issued(shard.now()) {}
        BlockIo io;
        Timer timer;
        Nanos issued;
    };

    void issue_soon(Slot& slot) {
        if (pattern_.pace == 0) return issue(slot);
        last_issue_ = std::max(last_issue_, shard_.now()) + pattern_.pace;
        slot.timer.start(last_issue_ - shard_.now(), [this, &slot] { issue(slot); });
    }

    void issue(Slot& slot) {
        BlockIo& io = slot.io;
        io.sectors = uint64_t{pattern_.kib} * 2;
        const uint64_t places = pattern_.sectors / io.sectors;
        io.sector = pattern_.first +
                    (pattern_.sequential ? next_++ % places : shard_.dice.below(places)) * io.sectors;
        io.owner = pattern_.owner;
        io.weight = pattern_.weight;
        io.data = buffer_.span(0, pattern_.kib * 1024);
        io.done = [this, &slot] { on_done(slot); };
        slot.issued = shard_.now();
        device_.submit(io);
    }

    void on_done(Slot& slot) {
        ASSERT(slot.io.status == Status::ok);
        bytes_ += slot.io.data.size;
        longest_wait_ = std::max(longest_wait_, shard_.now() - slot.issued);
        if (stopping_)
            --running_;
        else
            issue_soon(slot);
    }

    svc::test::TestShard& shard_;
    BlockDevice& device_;
    const Pattern pattern_;
    PageBuffer buffer_{pattern_.kib / 4 + 1};
    std::deque<Slot> slots_;
    uint32_t running_;
    uint64_t next_ = 0;
    uint64_t bytes_ = 0;
    Nanos last_issue_ = 0;
    Nanos longest_wait_ = 0;
    bool stopping_ = false;
};

}  // namespace svc::backend::test
