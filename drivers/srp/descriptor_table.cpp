#include "drivers/srp/descriptor_table.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "drivers/srp/channel.h"
#include "drivers/srp/resources.h"

namespace svc::srp {
namespace {

constexpr uint32_t entry_bytes = sizeof(rdma::RemoteBuffer);
constexpr const char* cut_short = "a command ends inside its data descriptor";
constexpr const char* wrong_total = "a descriptor table does not add up to its total length";

}  // namespace

void DescriptorTable::fire(Event event) { machine_.fire(channel_->shard(), event); }

const char* DescriptorTable::load(Channel& channel, const Command& command,
                                  std::span<const std::byte> message) {
    channel_ = &channel;
    total_bytes_ = 0;
    const uint8_t out_kind = command.kinds >> 4;
    const uint8_t in_kind = command.kinds & 0x0f;
    if (out_kind != 0 && in_kind != 0)
        return "a command has data in both directions, which no disk command does";
    const std::span<const std::byte> descriptor = message.subspan(command.descriptor_offset());
    switch (static_cast<DescriptorKind>(out_kind | in_kind)) {
        case DescriptorKind::none: return nullptr;
        case DescriptorKind::direct: return load_direct(descriptor);
        case DescriptorKind::indirect:
            return load_indirect(descriptor, out_kind != 0 ? command.out_count : command.in_count);
        case DescriptorKind::immediate:
            if (out_kind != 0) return load_immediate(message, command.descriptor_offset());
    }
    return "a command has an unknown kind of data descriptor";
}

const char* DescriptorTable::load_direct(std::span<const std::byte> descriptor) {
    if (descriptor.size() < sizeof descriptor_) return cut_short;
    std::memcpy(&descriptor_, descriptor.data(), sizeof descriptor_);
    window_ = {&descriptor_, 1};
    window_offset_ = 0;
    window_bytes_ = total_bytes_ = descriptor_.length.get();
    ++channel_->counters().direct;
    fire(Event::load_whole);
    return nullptr;
}

const char* DescriptorTable::load_indirect(std::span<const std::byte> descriptor, uint32_t inline_count) {
    const auto indirect = read_struct<IndirectDescriptor>(descriptor);
    const size_t inline_bytes = size_t{inline_count} * entry_bytes;
    if (!indirect || descriptor.size() - sizeof *indirect < inline_bytes) return cut_short;
    const uint32_t table_bytes = indirect->table.length.get();
    if (table_bytes % entry_bytes != 0 || table_bytes < inline_bytes)
        return "a descriptor table's length does not fit its entries";
    if (table_bytes / entry_bytes > max_table_entries)
        return "a descriptor table has more than 65,536 entries";

    descriptor_ = indirect->table;
    total_bytes_ = indirect->total_bytes.get();
    std::memcpy(spill_bytes(), descriptor.subspan(sizeof *indirect).data(), inline_bytes);
    window_ = {spill_->entries.data(), 0};
    window_bytes_ = known_bytes_ = window_offset_ = known_entries_ = 0;
    fetched_ = false;
    if (!extend_window(inline_count)) return wrong_total;

    const bool whole = table_bytes == inline_bytes;
    if (whole) ++channel_->counters().indirect_inline;
    if (!whole && inline_count > 0) ++channel_->counters().indirect_partial;
    fire(whole ? Event::load_whole : Event::load_part);
    return nullptr;
}

const char* DescriptorTable::load_immediate(std::span<const std::byte> message, size_t descriptor_offset) {
    const size_t data_offset = channel_->login().immediate_offset;
    if (data_offset == 0) return "a command has immediate data, which its login was not granted";
    const auto length = read_struct<Be32>(message, descriptor_offset);
    if (!length) return cut_short;
    if (data_offset < descriptor_offset + sizeof *length || data_offset + length->get() > message.size())
        return "a command's immediate data lies outside it";
    total_bytes_ = length->get();
    immediate_ = message.subspan(data_offset, total_bytes_);
    ++channel_->counters().immediate;
    fire(Event::load_immediate);
    return nullptr;
}

std::byte* DescriptorTable::spill_bytes() {
    if (!spill_) {
        Pool<Spill>& spills = channel_->resources().spills;
        ASSERT(spills.slots().sched_try());  // There is one for each request.
        spill_ = &spills.take();
    }
    return reinterpret_cast<std::byte*>(spill_->entries.data());
}

void DescriptorTable::leave_receive_buffer() {
    if (!machine_.in(State::borrowed) || immediate_.empty()) return;
    std::byte* copy = spill_bytes();
    std::memcpy(copy, immediate_.data(), immediate_.size());
    immediate_ = {copy, immediate_.size()};
    fire(Event::keep);
}

void DescriptorTable::release() {
    if (spill_) channel_->resources().spills.give_back(*std::exchange(spill_, nullptr));
    if (!machine_.in(State::empty)) fire(Event::release);
}

void DescriptorTable::take_immediate(PageSpan destination) {
    destination.copy_from(immediate_.data());
    immediate_ = immediate_.subspan(destination.size);
}

void DescriptorTable::take(PageSpan& data, rdma::Work& work) {
    const auto bytes = static_cast<uint32_t>(std::min<uint64_t>(data.size, window_bytes_));
    work.data = data.subspan(0, bytes);
    work.remote = window_;
    work.remote_offset = window_offset_;
    data.remove_prefix(bytes);
    skip(bytes);
}

void DescriptorTable::skip(uint32_t bytes) {
    window_bytes_ -= bytes;
    uint64_t offset = uint64_t{window_offset_} + bytes;
    for (; !window_.empty() && offset >= window_.front().length.get(); window_ = window_.subspan(1))
        offset -= window_.front().length.get();
    window_offset_ = static_cast<uint32_t>(offset);
}

bool DescriptorTable::extend_window(uint32_t count) {
    window_ = {window_.data(), window_.size() + count};
    for (const rdma::RemoteBuffer& entry : window_.last(count)) {
        window_bytes_ += entry.length.get();
        known_bytes_ += entry.length.get();
    }
    known_entries_ += count;
    skip(0);  // Past empty entries, which must not fill the window.
    return known_entries_ * entry_bytes == descriptor_.length.get() ? known_bytes_ == total_bytes_
                                                                    : known_bytes_ <= total_bytes_;
}

void DescriptorTable::fetch(rdma::Dma& dma, CallbackOf<bool> done) {
    fire(Event::fetch);
    fetch_done_ = done;
    std::byte* room = spill_bytes();
    std::memmove(room, window_.data(), window_.size_bytes());
    window_ = {spill_->entries.data(), window_.size()};
    for (size_t i = 0; i < spill_pages_.size(); ++i) spill_pages_[i] = room + i * page_bytes;

    const auto kept = static_cast<uint32_t>(window_.size());
    const uint32_t count =
        std::min(Spill::capacity - kept, descriptor_.length.get() / entry_bytes - known_entries_);
    dma.start(channel_->connection(),
              {.direction = rdma::Direction::from_host,
               .data = PageSpan{spill_pages_.data(), 0, sizeof(Spill)}.subspan(kept * entry_bytes,
                                                                               count * entry_bytes),
               .remote = {&descriptor_, 1},
               .remote_offset = known_entries_ * entry_bytes},
              [this, count](bool succeeded) { on_fetched(count, succeeded); });
}

void DescriptorTable::on_fetched(uint32_t count, bool succeeded) {
    if (succeeded && !std::exchange(fetched_, true)) ++channel_->counters().indirect_fetched;
    if (succeeded && !extend_window(count)) {
        channel_->on_violation(wrong_total);
        succeeded = false;
    }
    fire(known_entries_ * entry_bytes == descriptor_.length.get() ? Event::got_rest : Event::got_part);
    fetch_done_(succeeded);
}

}  // namespace svc::srp
