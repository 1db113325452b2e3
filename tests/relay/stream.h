// Loopback TCP sockets that carry whole PDUs, or plain bytes, and never block.
#pragma once

#include <poll.h>

#include <functional>
#include <optional>

#include "core/file_descriptor.h"
#include "tests/relay/pdu.h"

namespace svc::relay {

FileDescriptor listen_on_free_port();
uint16_t port_of(const FileDescriptor& socket);
FileDescriptor connect_to(uint16_t port);  // Empty if refused.

class Stream {
public:
    explicit Stream(FileDescriptor socket);

    bool is_open() const { return static_cast<bool>(socket_); }
    pollfd interest() const;
    // Hands over each PDU that has arrived. False, once, when the peer has gone.
    bool receive(const std::function<void(Pdu)>& deliver);
    void send(const Pdu& pdu);
    // What has arrived, valid until the next call. Nothing, once, when the peer has gone.
    std::optional<std::span<const uint8_t>> receive_bytes();
    void send_bytes(std::span<const uint8_t> bytes);
    void flush();
    void close();
    void reset();  // Closes with RST.

private:
    bool read_more();

    FileDescriptor socket_;
    Bytes input_, output_;
    size_t received_ = 0;
};

}  // namespace svc::relay
