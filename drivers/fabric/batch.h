// What travels on a connection: batches, each a BatchHeader and then any number of messages.
#pragma once

#include "core/crc32c.h"
#include "core/endian.h"
#include "core/link.h"

namespace svc::fabric {

struct BatchHeader {
    Le32 crc;       // Of the rest of the batch.
    Le64 sequence;  // How many batches the sender has sent before.
    Le64 consumed;  // How many it has received, and has posted the buffers of again.
};

struct MessageHeader {
    Link::Topic topic;
    Ordered<uint32_t, std::endian::little, 3> size;
};

inline constexpr uint32_t max_message_bytes = Link::max_header_bytes + Link::max_data_bytes;
inline constexpr uint32_t batch_bytes =
    round_up(sizeof(BatchHeader) + 2 * (sizeof(MessageHeader) + max_message_bytes), page_bytes);

// A batch is sent only while fewer than so many are unconsumed. The steps keep a way open for leases, and
// one for saying what has been consumed.
inline constexpr uint32_t bulk_window = 8;
inline constexpr uint32_t lease_window = 11;
inline constexpr uint32_t posted_receives = 12;
// A node with nothing to say sends an empty batch once it has consumed this many more.
inline constexpr uint32_t receipt_interval = 4;

inline uint32_t crc_of(std::span<const std::byte> batch) {
    return crc32c(batch.subspan(sizeof BatchHeader::crc));
}

}  // namespace svc::fabric
