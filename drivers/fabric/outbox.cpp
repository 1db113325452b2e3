#include "drivers/fabric/outbox.h"

namespace svc::fabric {

Outbox::Outbox(std::span<std::byte> memory) : memory_(memory) {
    waiting_.reserve(memory.size() / batch_bytes);
    clear();
}

Outbox::Batch* Outbox::last() {
    if (!spilled_.empty()) return &spilled_.back().batch;
    return waiting_.empty() ? nullptr : &waiting_.back();
}

Outbox::Batch& Outbox::begin_batch() {
    if (free_.empty()) {
        Spilled& spilled = spilled_.emplace_back();
        spilled.memory = std::make_unique_for_overwrite<std::byte[]>(batch_bytes);
        spilled.batch.bytes = spilled.memory.get();
        return spilled.batch;
    }
    waiting_.push_back({.bytes = free_.back()});
    free_.pop_back();
    return waiting_.back();
}

bool Outbox::add(Link::Topic topic, std::span<const std::byte> header, PageSpan data) {
    const auto size = static_cast<uint32_t>(header.size()) + data.size;
    Batch* batch = last();
    const bool full = batch && batch->size + sizeof(MessageHeader) + size > batch_bytes;
    if (!batch || full) batch = &begin_batch();

    MessageHeader prefix{.topic = topic};
    prefix.size.set(size);
    std::byte* at = std::ranges::copy(bytes_of(prefix), batch->bytes + batch->size).out;
    data.copy_to(std::ranges::copy(header, at).out);
    batch->size += sizeof prefix + size;
    batch->data_bytes += data.size;
    return full;
}

void Outbox::recycle(std::byte* buffer) {
    if (spilled_.empty()) return free_.push_back(buffer);
    Batch& batch = waiting_.emplace_back(spilled_.front().batch);
    std::memcpy(buffer, batch.bytes, batch.size);
    batch.bytes = buffer;
    spilled_.pop_front();
}

uint32_t Outbox::clear() {
    uint32_t data_bytes = 0;
    for (const Batch& batch : waiting_) data_bytes += batch.data_bytes;
    for (const Spilled& spilled : spilled_) data_bytes += spilled.batch.data_bytes;
    waiting_.clear();
    spilled_.clear();
    free_.clear();
    for (size_t at = 0; at < memory_.size(); at += batch_bytes) free_.push_back(&memory_[at]);
    return data_bytes;
}

}  // namespace svc::fabric
