#include "tests/bench/in_process/workload.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/assert.h"
#include "core/endian.h"

namespace svc::bench {
namespace {

constexpr uint32_t sector_words = sector_bytes / sizeof(uint64_t);
constexpr uint64_t sample_interval = 256;
constexpr int version_shift = 48;

struct ReadOrWrite10 {
    uint8_t opcode, flags;
    Be32 lba;
    uint8_t group;
    Be16 blocks;
    std::array<uint8_t, 7> rest;
};

std::span<uint64_t> words_of(std::span<std::byte> data) {
    return {reinterpret_cast<uint64_t*>(data.data()), data.size() / sizeof(uint64_t)};
}

uint64_t filler(size_t word) { return (word + 1) * 0x9e3779b97f4a7c15; }

}  // namespace

Workload::Workload(Shape shape)
    : shape_(std::move(shape)),
      rows_(static_cast<uint32_t>(shape_.disk_bytes / shape_.block_bytes / shape_.depth / shape_.parts)),
      buffers_(size_t{shape_.depth} * shape_.block_bytes / page_bytes),
      slots_(shape_.depth),
      versions_(shape_.luns.size() * rows_ * shape_.depth),
      dice_(shape_.part),
      attentions_(shape_.luns.size()) {
    ASSERT(rows_ > 0);
    ready_.reserve(shape_.depth);
    for (uint32_t i = 0; i < shape_.depth; ++i) {
        const uint64_t address = uint64_t{i} * shape_.block_bytes;
        slots_[i].command = {
            .slot = i, .address = address, .data = memory().subspan(address, shape_.block_bytes)};
    }
}

void Workload::visit_every_block(Direction direction) { begin(direction, false, versions_.size()); }

void Workload::visit_at_random(Direction direction, uint64_t commands) { begin(direction, true, commands); }

void Workload::begin(Direction direction, bool at_random, uint64_t commands) {
    ASSERT(idle());
    writes_ = direction == Direction::write;
    at_random_ = at_random;
    unsent_ = commands;
    completed_ = 0;
    ready_.clear();
    for (uint32_t i = shape_.depth; i-- > 0;) {
        ready_.push_back(i);
        slots_[i].visited = 0;
        const std::span<uint64_t> words = words_of(slots_[i].command.data);
        for (size_t word = 0; word < words.size(); ++word) words[word] = writes_ ? filler(word) : 0;
    }
}

const Workload::Command& Workload::next() {
    Slot& slot = slots_[ready_.back()];
    Command& command = slot.command;
    ready_.pop_back();
    --unsent_;
    ++under_way_;
    slot.under_way = true;
    if (std::exchange(slot.repeats, false)) return command;

    const auto disks = static_cast<uint32_t>(shape_.luns.size());
    const uint32_t disk = at_random_ ? dice_.below(disks) : slot.visited / rows_;
    const uint32_t row = at_random_ ? dice_.below(rows_) : slot.visited++ % rows_;
    const uint32_t sectors = shape_.block_bytes / sector_bytes;
    const uint32_t sector = ((row * shape_.parts + shape_.part) * shape_.depth + command.slot) * sectors;
    slot.place = (disk * rows_ + row) * shape_.depth + command.slot;
    slot.stamp = uint64_t{shape_.luns[disk]} << 32 | sector;
    __builtin_prefetch(&versions_[slot.place]);

    ReadOrWrite10 cdb{.opcode = writes_ ? uint8_t{0x2a} : uint8_t{0x28}};
    cdb.lba.set(sector);
    cdb.blocks.set(static_cast<uint16_t>(sectors));
    command.cdb = std::bit_cast<decltype(command.cdb)>(cdb);
    command.lun = uint64_t{shape_.luns[disk]} << 48;
    command.writes = writes_;
    if (writes_) {
        const uint64_t version = written_++ % UINT16_MAX + 1;
        versions_[slot.place] = static_cast<uint16_t>(version);
        for (size_t i = 0; i < sectors; ++i)
            words_of(command.data)[i * sector_words] = (version << version_shift | slot.stamp) + i;
    }
    return command;
}

void Workload::complete(uint64_t number, uint8_t status) {
    constexpr uint8_t check_condition = 2;
    Slot& slot = slots_.at(number);
    ASSERT(std::exchange(slot.under_way, false));
    --under_way_;
    if (status == check_condition && attentions_ > 0) {
        --attentions_;
        ++unsent_;
        slot.repeats = true;
    } else {
        if (status != 0) PANIC("a command failed");
        if (!writes_) check(slot);
        ++completed_;
        if (slot.visited == shape_.luns.size() * rows_) return;
    }
    ready_.push_back(slot.command.slot);
}

void Workload::check(const Slot& slot) const {
    const std::span<const uint64_t> words = words_of(slot.command.data);
    const uint64_t version = versions_[slot.place];
    const size_t step = at_random_ && completed_ % sample_interval != 0 ? sector_words : 1;
    for (size_t i = 0; i < words.size(); i += step) {
        const uint64_t written =
            i % sector_words == 0 ? (version << version_shift | slot.stamp) + i / sector_words : filler(i);
        if (words[i] != (version == 0 ? 0 : written)) PANIC("a read brought the wrong data");
    }
}

}  // namespace svc::bench
