// A connection between a node of this system and a node of a partner system. The partner has proved who it
// is, and nobody else can read or change what is sent. Messages arrive whole, once and in order, or it ends.
//
// Each node dials every node of each partner. It asks on the wires that it dialled, and answers on the
// others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/page_span.h"

namespace svc {

class Wire {
public:
    // Of all that systems say to each other, on any topic.
    static constexpr uint32_t protocol_version = 1;
    static constexpr uint32_t max_message_bytes = max_io_bytes + 4096;

    enum class Topic : uint8_t { copies, commands };

    // One for each topic, on the first shard. It is never called from inside a call of a wire's, and deals
    // with each message at once.
    class Receiver {
    public:
        virtual void on_open(Wire& wire) = 0;
        // The header and then the data, valid during the call, with no alignment.
        virtual void on_message(Wire& wire, std::span<const std::byte> message) = 0;
        // The wire is gone when this returns. One whose other end falls silent is closed within seconds.
        virtual void on_close(Wire& wire) = 0;

    protected:
        ~Receiver() = default;
    };

    // The other system's id.
    virtual uint64_t partner() const = 0;
    virtual bool is_dialled() const = 0;
    // Copies the message and never waits, so senders limit what they have in flight.
    virtual void send(Topic topic, std::span<const std::byte> header, PageSpan data) = 0;
    // Nothing more is sent or arrives, and `on_close` follows.
    virtual void close() = 0;

protected:
    ~Wire() = default;
};

}  // namespace svc
