// The requests of one vdisk for one actuator of one mdisk, and a heap that finds the flow whose vdisk has had
// least of that mdisk.
#pragma once

#include <array>

#include "drivers/backend/command.h"
#include "drivers/backend/types.h"

namespace svc::backend {

struct Owner;

// Its link is for the fair queue's list of those in the same state.
struct Flow : ListNode {
    enum class State : uint8_t { empty, plugged, waiting };

    // True if its first request starts where its last command ended.
    bool continues_stream() const;
    // From the start of its first request to the end of its last; huge if they are in no order.
    uint64_t queued_span() const { return queue.empty() ? 0 : queue.back().end() - queue.front().sector; }
    // How far a command that has `sectors` so far may grow by merging.
    uint64_t merge_limit(uint64_t sectors) const;

    Owner* owner = nullptr;
    uint32_t actuator = 0;
    State state = State::empty;
    bool streaming = false;  // Its last command continued the one before.
    List<BlockIo> queue;
    uint32_t in_flight = 0;
    uint32_t bytes_in_flight = 0;
    uint64_t stream_end = 0;

private:
    friend class FlowHeap;
    double key_ = 0;
    Flow* left_ = nullptr;
    Flow* right_ = nullptr;
    Flow** slot_ = nullptr;  // What points to it.
};

// A vdisk, for as long as it has requests queued or in flight on one mdisk.
struct Owner : ListNode {
    Owner();

    uint64_t serial = 0;
    uint32_t weight = 1;
    uint32_t holds = 0;  // Commands in flight, and flows that are not empty.
    double service = 0;  // Cost over weight. The owner with least goes next.
    std::array<Flow, max_actuators> flows;
};

// A skew heap, which needs no memory of its own. An owner's service may rise while its flows are in it.
class FlowHeap {
public:
    void insert(Flow& flow);
    static void remove(Flow& flow);
    // Null if it is empty.
    Flow* fairest();

private:
    static void join(Flow** slot, Flow* one, Flow* other);

    Flow* root_ = nullptr;
};

}  // namespace svc::backend
