// The requests that wait for one mdisk: a queue for each vdisk and actuator, served by the vdisks' weights. A
// sequential stream keeps its turn for a while, as seeks are dear. That would leave other actuators idle, so
// one whose load is under a threshold is given requests out of turn, charged to their vdisk like any other
// (Valente and Walker, "BFQ Linux IO Scheduler Optimizations for Multi-Actuator SATA Hard Drives").
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "core/pool.h"
#include "core/shard.h"
#include "drivers/backend/command.h"
#include "drivers/backend/types.h"

namespace svc::backend {

// A vdisk, for as long as it has requests queued or in flight on one mdisk.
struct Owner : ListNode {
    uint64_t serial = 0;
    uint32_t weight = 1;
    uint32_t in_flight = 0;
    uint32_t backlog = 0;  // A bit for each actuator whose queue is not empty.
    double service = 0;    // Cost over weight. The owner with least goes next.
    std::array<List<BlockIo>, max_actuators> queues;
    std::array<uint64_t, max_actuators> stream_ends{};
};

class FairQueue {
public:
    struct Turn {
        List<BlockIo>& queue() const { return owner->queues[actuator]; }
        bool operator==(const Turn&) const = default;
        Owner* owner = nullptr;
        uint32_t actuator = 0;
    };

    FairQueue(Shard& shard, Pool<Owner>& owners) : shard_(shard), pool_(owners) {}

    // `actuator_starts` begins with 0.
    void configure(const Tuning& tuning, std::vector<uint64_t> actuator_starts);
    void push_back(BlockIo& io);
    void push_front(BlockIo& io);
    // Whose requests go next, if any may. Take some from its queue, and then call `started`.
    std::optional<Turn> next();
    void started(Turn turn, Command& command);
    void finished(Command& command);
    void take_all(List<BlockIo>& requests);

    bool idle() const { return owners_.empty(); }
    uint32_t actuators() const { return static_cast<uint32_t>(starts_.size()); }
    uint32_t threshold() const;
    uint64_t injected() const { return injected_; }

private:
    // What has been seen since the threshold was last tuned.
    struct Signs {
        bool ran_dry = false;      // An actuator fell idle though it had work waiting.
        bool wanted_more = false;  // An actuator was fed only by injection, and had more waiting.
        bool held_back = false;    // A slot was kept free for an actuator that had no use for it.
    };

    List<BlockIo>& queue_for(const BlockIo& io);
    Owner& owner_of(const BlockIo& io);
    void retire_if_idle(Owner& owner);
    uint32_t open_actuators(uint32_t backlog);
    Turn fairest(uint32_t actuator_mask) const;
    bool continues_stream(Turn turn) const;
    void tune_threshold();

    Shard& shard_;
    Pool<Owner>& pool_;
    Owner overflow_;  // Shared by all that come while the pool is empty.
    List<Owner> owners_;
    double least_service_ = 0;  // Among those with a backlog. It never falls.

    Tuning tuning_;
    std::vector<uint64_t> starts_{0};
    uint32_t in_flight_ = 0;
    std::array<uint32_t, max_actuators> loads_{};
    std::array<Nanos, max_actuators> in_use_until_{};

    Turn in_service_;
    Nanos slice_end_ = 0;
    int64_t slice_budget_ = 0;

    uint32_t auto_threshold_ = 4;
    Signs signs_;
    Nanos next_tuning_ = 0;
    uint64_t injected_ = 0;
};

}  // namespace svc::backend
