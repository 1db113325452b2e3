// The requests that wait for one mdisk: a queue for each vdisk and actuator, served by the vdisks' weights. A
// sequential stream keeps its turn for a while, as seeks are dear. That would leave other actuators idle, so
// one whose load is under a threshold is given requests out of turn, charged to their vdisk like any other
// (Valente and Walker, "BFQ Linux IO Scheduler Optimizations for Multi-Actuator SATA Hard Drives").
//
// A queued request's `progress.sequence` is the time at which it came.
#pragma once

#include <array>
#include <vector>

#include "core/pool.h"
#include "core/shard.h"
#include "drivers/backend/flow.h"
#include "drivers/backend/inject_tuner.h"

namespace svc::backend {

class FairQueue {
public:
    // `wake` runs when time alone has given `next` something to offer.
    FairQueue(Shard& shard, Pool<Owner>& owners, Callback wake)
        : shard_(shard), pool_(owners), wake_(wake), timer_(shard) {}

    // `actuator_starts` begins with 0.
    void configure(const Tuning& tuning, std::vector<uint64_t> actuator_starts);
    void push_back(BlockIo& io);
    void push_front(BlockIo& io);
    // Sets `command.flow` to the one that goes next, if any may. Take some from its queue, then call
    // `started`.
    bool next(Command& command);
    void started(Command& command);
    void finished(Command& command);
    void take_all(List<BlockIo>& requests);

    bool idle() const { return in_flight_ == 0 && waiting_.empty() && plugged_.empty(); }
    uint32_t actuators() const { return static_cast<uint32_t>(starts_.size()); }
    uint32_t threshold() const;
    uint64_t injected() const { return injected_; }

private:
    struct Actuator {
        FlowHeap waiting;
        uint32_t load = 0;
        Nanos in_use_until = 0;
    };

    Owner& owner_of(const BlockIo& io);
    Flow& flow_of(const BlockIo& io);
    void release(Owner& owner);
    void on_pushed(Flow& flow);
    bool is_worth_plugging(const Flow& flow) const;
    void start_timer();
    void set_state(Flow& flow, Flow::State state);

    uint32_t highest_threshold() const { return std::max(tuning_.queue_depth / actuators(), 1U); }
    Flow* fairest(uint32_t actuator_mask);
    bool keeps_turn(const Flow& rival) const;
    Flow* in_turn(Flow& due);
    Flow* overdue();

    Shard& shard_;
    Pool<Owner>& pool_;
    const Callback wake_;
    Tuning tuning_;
    std::vector<uint64_t> starts_{0};

    std::array<List<Owner>, 64> owners_;  // By serial.
    Owner overflow_;                      // Shared by all that come while the pool is empty.
    double least_service_ = 0;            // Among those that compete. It never falls.
    List<Flow> waiting_;
    List<Flow> plugged_;
    Timer timer_;  // Runs while a request waits for something other than a free slot.

    std::array<Actuator, max_actuators> actuators_;
    uint32_t in_flight_ = 0;
    uint32_t turns_since_overdue_ = 0;

    Flow* in_service_ = nullptr;
    uint32_t last_actuator_ = 0;
    Nanos last_served_ = 0;
    Nanos slice_end_ = 0;
    int64_t slice_budget_ = 0;

    InjectTuner tuner_;
    uint64_t injected_ = 0;
};

}  // namespace svc::backend
