// All that a session knows of its connection: TCP's byte stream, or iSER's messages and RDMA. A mover feeds
// PDUs to the session, and moves the data of commands through its own kind of `Command`.
#pragma once

#include <cstddef>
#include <string_view>

#include "core/callback.h"
#include "drivers/iscsi/negotiation.h"
#include "drivers/iscsi/pdu.h"

namespace svc::iscsi {

class Command;
class Session;

// Commands that a host may have unanswered, and those that may exist: an answered one lasts until it is sent.
inline constexpr uint32_t command_window = 128;
inline constexpr uint32_t command_capacity = 2 * command_window;

// No call leads back into the session before it has returned, except to `Session::stamp`.
class Mover {
public:
    virtual ~Mover() = default;

    // False if the connection is lost already.
    virtual bool start(Session& session) = 0;
    // Applies to every PDU after the last login reply, which has just been given to `send`.
    virtual void enter_full_feature(const Parameters& parameters) = 0;

    // Copies a PDU that belongs to no command. `sent` runs unless the connection closes first.
    virtual void send(const Header& header, std::string_view data, Callback sent) = 0;
    // The memory that such PDUs hold.
    virtual size_t backlog_bytes() const = 0;
    // Called each second. False if the host has taken nothing for too long.
    virtual bool tick() { return true; }

    // For the command PDU that is being fed. At most `command_capacity` at once.
    virtual Command& take_command() = 0;
    virtual void give_back(Command& command) = 0;

    // Fails every transfer, those started later too. `closed` runs from the run queue.
    virtual void close(Callback closed) = 0;
};

}  // namespace svc::iscsi
