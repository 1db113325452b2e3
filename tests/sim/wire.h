// The cable between the nodes, and each process's Link on it.
#pragma once

#include <deque>

#include "core/link.h"
#include "tests/sim/plan.h"
#include "tests/sim/process.h"

namespace svc::sim {

class WireEnd;

class Wire {
public:
    explicit Wire(const Plan& plan) : plan_(plan) {}

    Link& attach(Process& process);
    // Its process has died. Without power, its machine tells the partner nothing until it is back.
    void detach(uint32_t node, bool powered);
    // Of what that node sends. It is kept, as TCP would keep it.
    void set_blocked(uint32_t node, bool blocked);
    // Each end learns of it in its own time.
    void reset();

    Nanos extra_delay = 0;
    // Runs as a node sends a message on the group's topic.
    std::function<void(uint32_t node)> on_group_message = [](uint32_t) {};

private:
    friend class WireEnd;

    struct Packet {
        enum class Kind : uint8_t { hello, message, goodbye };

        Kind kind = Kind::message;
        Link::Topic topic = Link::Topic::group;
        uint32_t room = 0;
        std::vector<std::byte> bytes;
        Nanos due = 0;
    };

    // One direction of one connection.
    struct Lane {
        WireEnd& from;
        WireEnd& to;
        Lane* back = nullptr;
        std::deque<Packet> packets;
        bool closed = false;
        bool silent = false;
        bool moving = false;
    };

    void dial_later();
    void dial();
    void put(Lane& lane, Packet packet);
    void close(Lane& lane);
    void move(Lane& lane);

    const Plan& plan_;
    std::array<WireEnd*, 2> ends_{};
    std::array<bool, 2> blocked_{};
    std::deque<Lane> lanes_;
    bool dialling_ = false;
};

}  // namespace svc::sim
