// What partners say to each other about leases, membership, ownership and saved states. A pairing is one
// connection, so no message needs an epoch: one from an earlier pairing cannot arrive.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/link.h"

namespace svc::group {

struct Message {
    // The numbers are the protocol's: add to the end.
    enum class Kind : uint8_t {
        lease_request,  // value: when it was sent.
        lease_grant,    // value: the request's.

        invite,   // value: the lease. capacity, ups.
        accept,   // subject: the cache's ID. capacity, ups.
        paired,   // Both caches are listed.
        leaving,  // The sender is to stop, and wants no vdisk.
        goodbye,  // It owns none, and will take none.

        want,       // subject: a tenure. value: the revision of the sender's plan for it.
        unsettled,  // tail: mdisks on which the receiver must fence the sender.
        give,       // subject: a tenure. value: how many more of its family follow.

        states_begin,  // The states up to `states_end` are all that there are.
        state_part,    // tail: leading bytes of the next state.
        state,         // subject: a tenure or `marks_key`. value: a ticket. tail: its last bytes.
        states_end,    // value: a ticket.
        stored,        // value: all up to this ticket are durable.
    };
    static constexpr size_t max_tail_bytes = 4000;

    // Nothing if the bytes are not a message. The tail points into them.
    static std::optional<Message> parse(std::span<const std::byte> bytes);
    void send(Link& link) const;

    Kind kind;
    uint64_t subject = 0;
    uint64_t value = 0;
    uint32_t capacity = 0;  // Of the sender's cache, for copies.
    bool ups = false;
    std::span<const std::byte> tail;
};

void send_unsettled(Link& link, std::span<const uint64_t> mdisks);
std::vector<uint64_t> unsettled_in(const Message& message);

}  // namespace svc::group
