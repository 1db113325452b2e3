// A connection whose bytes are not iSCSI, such as one between two systems. They share the cable's rate, delay
// and fate, and are not looked at.
#pragma once

#include <memory>

#include "tests/relay/stream.h"

namespace svc::relay {

struct Cable;

struct Tunnel : std::enable_shared_from_this<Tunnel> {
    Tunnel(Cable& its_cable, FileDescriptor caller);

    // From `host` or `server` to the other.
    void carry(Stream& from);

    Cable& cable;
    Stream host, server;
};

}  // namespace svc::relay
