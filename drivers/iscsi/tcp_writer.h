// A connection's queue of PDUs. They point at their data, and a turn's worth leaves in one system call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/callback.h"
#include "core/list.h"
#include "core/page_span.h"
#include "drivers/iscsi/negotiation.h"
#include "drivers/iscsi/pdu.h"

namespace svc::iscsi {

struct OutgoingPdu : ListNode {
    struct Head {
        Header header;
        Le32 digest;
    } head;
    // Its data is one or the other.
    std::span<const std::byte> bytes;
    PageSpan pages;
    CallbackOf<bool> sent;

    // The writer's own.
    std::array<std::byte, 3 + sizeof(Le32)> tail;
    uint8_t head_size;
    uint8_t tail_size;

    uint32_t wire_size() const { return head_size + head.header.data_length.get() + tail_size; }
};

class TcpWriter {
public:
    enum class Outcome : uint8_t { all_taken, must_wait, failed };

    void use_digests(const Parameters& agreed);
    // Fills in the length and the digests.
    void push(OutgoingPdu& pdu);
    bool empty() const { return queue_.empty(); }
    // How many PDUs have left.
    uint64_t sent_count() const { return sent_count_; }

    // Makes one system call, and tells each PDU that has left. It starts no PDU once it has `share_bytes`.
    // After `failed`, errno says why.
    Outcome write_to(int socket, size_t share_bytes);
    void fail_all();

private:
    void remove_sent(size_t bytes);

    List<OutgoingPdu> queue_;
    size_t written_ = 0;  // Of the first PDU.
    uint64_t sent_count_ = 0;
    bool header_digest_ = false;
    bool data_digest_ = false;
};

}  // namespace svc::iscsi
