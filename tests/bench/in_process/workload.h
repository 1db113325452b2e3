// What a host asks for, and the checks on what it gets, whatever its transport. Every sector starts with a
// stamp of its LUN, address and write. Each status and each stamp that is read is checked, and a sample of
// reads byte for byte; a wrong one stops the process.
//
// A slot has one command under way and blocks of its own, so what each block must hold is always known.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/page_buffer.h"

namespace svc::bench {

// Xorshift, which costs a few cycles.
class Dice {
public:
    explicit Dice(uint64_t seed) : state_((seed + 1) * 0x9e3779b97f4a7c15) {}

    uint32_t below(uint32_t limit) {
        state_ ^= state_ << 13;
        state_ ^= state_ >> 7;
        state_ ^= state_ << 17;
        return static_cast<uint32_t>((state_ >> 32) * limit >> 32);
    }

private:
    uint64_t state_;
};

class Workload {
public:
    struct Shape {
        std::vector<uint32_t> luns;
        uint64_t disk_bytes = 0;
        uint32_t block_bytes = page_bytes;  // Of each command.
        uint32_t depth = 64;
        // Hosts that share disks each take a part.
        uint32_t part = 0;
        uint32_t parts = 1;
    };
    enum class Direction : uint8_t { read, write };

    struct Command {
        uint32_t slot;
        bool writes;
        uint64_t lun;  // As on the wire.
        std::array<uint8_t, 16> cdb;
        uint64_t address;  // Of `data`, in `memory`.
        std::span<std::byte> data;
    };

    explicit Workload(Shape shape);

    // Each of these needs an idle workload.
    void visit_every_block(Direction direction);
    void visit_at_random(Direction direction, uint64_t commands = UINT64_MAX);
    void stop() { unsent_ = 0; }
    bool idle() const { return !has_next() && under_way_ == 0; }
    uint64_t completed() const { return completed_; }

    // For the transport.
    std::span<std::byte> memory() const { return buffers_.bytes(); }
    std::span<std::byte> data_of(uint32_t slot) const { return slots_.at(slot).command.data; }
    bool has_next() const { return unsent_ > 0 && !ready_.empty(); }
    const Command& next();
    void complete(uint64_t slot, uint8_t status);

private:
    struct Slot {
        Command command{};
        uint32_t visited = 0;
        uint32_t place = 0;  // In `versions_`.
        uint64_t stamp = 0;  // Of its first sector, without the version.
        bool under_way = false;
        bool repeats = false;
    };

    void begin(Direction direction, bool at_random, uint64_t commands);
    void check(const Slot& slot) const;

    Shape shape_;
    uint32_t rows_;  // Each slot's blocks on one disk.
    PageBuffer buffers_;
    std::vector<Slot> slots_;
    std::vector<uint32_t> ready_;
    std::vector<uint16_t> versions_;  // 0 for a block that was never written.
    Dice dice_;
    bool writes_ = false;
    bool at_random_ = false;
    uint64_t unsent_ = 0;
    uint32_t under_way_ = 0;
    uint64_t completed_ = 0;
    uint64_t written_ = 0;
    size_t attentions_;  // Each LUN reports the new login once.
};

}  // namespace svc::bench
