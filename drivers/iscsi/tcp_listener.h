// Accepts the connections of one TCP portal.
#pragma once

#include <optional>
#include <span>

#include "core/file_descriptor.h"
#include "core/reactor.h"
#include "drivers/iscsi/session_table.h"

namespace svc::iscsi {

class TcpListener {
public:
    // Throws Error.
    TcpListener(Reactor& reactor, SessionTable& sessions, const PortalGroup& group,
                std::span<std::byte> shared_buffer, const SocketAddress& address);

    SocketAddress address() const;

private:
    void accept_some();
    void make_room(int error);

    Reactor& reactor_;
    SessionTable& sessions_;
    const PortalGroup& group_;
    std::span<std::byte> shared_buffer_;
    FileDescriptor socket_;
    Watch watch_;
    Timer pause_;
    bool warned_ = false;
};

}  // namespace svc::iscsi
