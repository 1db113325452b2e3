// Messages to the partner node. One Link lasts as long as the process, and has at most one connection at a
// time. On a connection, messages arrive whole, once and in order, or it ends; none arrives on a later one.
//
// A receiver deals with each message at once and never waits, so no topic can hold up another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/page_span.h"
#include "core/sched.h"

namespace svc {

class Link {
public:
    // Of all that partners say to each other, on any topic.
    static constexpr uint32_t protocol_version = 2;
    static constexpr uint32_t max_header_bytes = 4096;
    static constexpr uint32_t max_data_bytes = 64 << 10;

    enum class Topic : uint8_t {
        leases,  // These may overtake the others, which are in one order among themselves.
        group,
        mirror,
        tasks,
    };

    // Never called from inside a call of the link's.
    class Receiver {
    public:
        // The partner has proved who it is.
        virtual void on_connected() = 0;
        virtual void on_disconnected() = 0;
        // The header and then the data, valid during the call, with no alignment.
        virtual void on_message(Topic topic, std::span<const std::byte> message) = 0;

    protected:
        ~Receiver() = default;
    };

    virtual ~Link() = default;

    // Before the shard's next turn.
    virtual void set_receiver(Receiver& receiver) = 0;

    // In bytes of data, at least `max_data_bytes`. The link signals them again once it has passed them on or
    // dropped them.
    virtual WaitChannel& room() = 0;
    // Copies the message, which leaves with the turn's others. Win `data.size` units of `room` first; a
    // header alone never waits. Without a connection it is dropped.
    virtual void send(Topic topic, std::span<const std::byte> header, PageSpan data) = 0;
    // Ends the connection, if there is one: nothing more arrives from it, not even `on_disconnected`, and
    // what was sent may be lost. The link then tries for a new one. It may be called from the receiver.
    virtual void disconnect() = 0;
};

}  // namespace svc
