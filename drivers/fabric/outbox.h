// Messages in one order, packed into batches, from `add` until the partner has consumed them.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "drivers/fabric/batch.h"

namespace svc::fabric {

class Outbox {
public:
    struct Batch {
        std::byte* bytes = nullptr;
        uint32_t size = sizeof(BatchHeader);
        uint32_t data_bytes = 0;  // Units of the link's room.
    };

    // `memory` is registered, and has room for a whole number of batches.
    explicit Outbox(std::span<std::byte> memory);

    // True if it began another batch behind one that waits.
    bool add(Link::Topic topic, std::span<const std::byte> header, PageSpan data);
    // The oldest batch, if it is in registered memory.
    const Batch* front() const { return waiting_.empty() ? nullptr : &waiting_.front(); }
    // Its buffer stays in use until `recycle`.
    void pop() { waiting_.erase(waiting_.begin()); }
    void recycle(std::byte* buffer);
    // Frees every buffer, and returns the `data_bytes` of what waited.
    uint32_t clear();

private:
    struct Spilled {
        Batch batch;
        std::unique_ptr<std::byte[]> memory;
    };

    Batch* last();
    Batch& begin_batch();

    std::span<std::byte> memory_;
    std::vector<std::byte*> free_;
    std::vector<Batch> waiting_;
    // Headers alone never wait, so a burst of them goes on in the heap. These come after `waiting_`.
    std::deque<Spilled> spilled_;
};

}  // namespace svc::fabric
