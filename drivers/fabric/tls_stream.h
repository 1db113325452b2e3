// Frames over TLS on one TCP socket. Before TLS each end sends a preamble, in the clear, with its version.
//
// Until `trust`, the other end may send only a few kilobytes in all. After it, each turn moves a bounded
// amount each way, so that a fast partner cannot hold up the shard.
#pragma once

#include <openssl/bio.h>

#include <optional>
#include <string>
#include <vector>

#include "core/endian.h"
#include "core/reactor.h"
#include "core/wire.h"
#include "drivers/fabric/backlog.h"
#include "drivers/fabric/tls_context.h"

namespace svc::fabric {

// Every later version must begin the same. Its first byte tells it from a request of libfabric's.
struct Preamble {
    static constexpr std::array<char, 4> our_magic{'S', 'V', 'C', 'W'};

    std::array<char, 4> magic = our_magic;
    Le32 version{};
};

// Equal at both ends of a TLS connection, and only there: a man in the middle has two different ones.
using Binding = std::array<std::byte, 32>;

class TlsStream {
public:
    static constexpr size_t max_untrusted_bytes = 8 << 10;
    // Senders limit what they have in flight, so only a partner that asks and never reads gets here.
    static constexpr size_t max_backlog_bytes = 256 << 20;

    // None of these may destroy the stream.
    class Owner {
    public:
        virtual void on_secure() = 0;
        virtual void on_frame(uint8_t kind, std::span<const std::byte> bytes) = 0;
        // Whatever else arrives is ignored.
        virtual void on_other_version(uint32_t version) = 0;
        // It has stopped. This one may run inside `send`.
        virtual void on_broken(std::string reason) = 0;

    protected:
        ~Owner() = default;
    };

    // A dialled socket may still be connecting. Throws Error.
    TlsStream(Reactor& reactor, TlsContext& context, FileDescriptor socket, bool dialled, uint32_t version,
              Owner& owner);

    Binding binding() const;
    void trust() { trusted_ = true; }
    // It leaves at the end of the turn.
    void send(uint8_t kind, std::span<const std::byte> header, PageSpan data = {});
    // Closes the socket. The owner hears no more.
    void stop();

    // Since the last time that each was asked.
    bool has_heard() { return std::exchange(heard_, false); }
    bool has_spoken() { return std::exchange(spoken_, false); }

private:
    enum class Phase : uint8_t { connecting, preamble, ignoring, handshake, secure, stopped };

    static BIO_METHOD* socket_method();
    ssize_t read_socket(void* into, size_t size);
    ssize_t write_socket(const void* from, size_t size);

    void on_ready(uint32_t events);
    void send_preamble();
    void read_preamble();
    void ignore_input();
    void shake_hands();
    void receive();
    void deliver();
    void flush();
    void change_key();
    void check_stall(int result);
    void fail(std::string reason);

    Shard& shard_;
    Owner& owner_;
    const uint32_t version_;
    const bool dialled_;
    Phase phase_;
    FileDescriptor socket_;
    TlsSession session_;
    std::optional<Watch> watch_;
    std::string socket_failure_;

    bool trusted_ = false;
    bool heard_ = false;
    bool drained_ = false;                    // The socket, in this turn.
    size_t allowance_ = max_untrusted_bytes;  // To read: in this turn if trusted, or else ever.
    std::vector<std::byte> inbox_;
    size_t inbox_size_ = 0;

    bool spoken_ = false;
    bool more_follows_ = false;  // The record that is being written.
    uint32_t records_sent_ = 0;  // With this key.
    Backlog backlog_;
    WaitEntry flush_;
};

}  // namespace svc::fabric
