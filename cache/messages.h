// What two caches say to each other. Each side counts the other's messages, acks apart, from 1 in a pairing.
#pragma once

#include <cstdint>

#include "core/endian.h"
#include "core/link.h"

namespace svc::cache::wire {

enum class Kind : uint32_t {  // Every message starts with one.
    write = 1,                // A `Write`, and its first data.
    more,                     // The next data of that write. Only releases and acks come between.
    pages,                    // A `Pages`, and a whole frame for each that it names.
    release,                  // A `Release`, and one or more of `Range`.
    ack,
};

struct Write {
    Le32 kind;
    Le32 sectors;
    Le64 vdisk;
    Le64 sector;
};

// Pages that were dirty before the pairing.
struct Pages {
    static constexpr uint32_t max_count = Link::max_data_bytes / page_bytes;
    struct Entry {
        Le64 vdisk;
        Le64 place;  // As in a descriptor.
    };

    Le32 kind;
    Le32 count;
    std::array<Entry, max_count> entries;
};

struct Release {
    Le32 kind;
    // The owner had heard of no later message being taken, so it cannot have destaged a write that ended in
    // one. Those copies stay.
    Le64 up_to;
};

struct Range {
    static constexpr uint32_t max_count = 4096;

    Le64 vdisk;
    Le64 page;
    Le32 count;
};

struct Ack {
    Le32 kind;
    Le64 messages;
};

template <class Message>
Message make(Kind kind) {
    Message message{};
    message.kind.set(static_cast<uint32_t>(kind));
    return message;
}

}  // namespace svc::cache::wire
