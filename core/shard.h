// One core's share of the node: all that the logic knows of the world. Every object has a home shard and is
// touched only on its thread. A `Reactor` turns a real shard; a test turns one by hand, on a clock of its
// own.
#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/clock.h"
#include "core/event.h"
#include "core/random.h"
#include "core/sched.h"
#include "core/trace.h"

namespace svc {

class Timer;

class Shard {
public:
    Shard(Clock& clock, Random& random, EventSink& events)
        : clock_(clock), random_(random), events_(events), now_(clock.now()) {}

    RunQueue& run_queue() { return run_queue_; }
    // Runs once the run queue has had its turn: the place to send what was batched.
    RunQueue& end_of_turn() { return end_of_turn_; }
    Clock& clock() { return clock_; }
    Random& random() { return random_; }
    EventSink& events() { return events_; }
    TraceRing& trace() { return trace_; }

    // When this turn began. Ask `clock()` for anything finer.
    Nanos now() const { return now_; }

    void begin_turn() { now_ = clock_.now(); }
    // Runs due timers, the run queue and then `end_of_turn`. True if anything ran.
    bool finish_turn();
    bool has_work() const { return !run_queue_.empty() || !end_of_turn_.empty(); }
    std::optional<Nanos> next_deadline() const;

private:
    friend class Timer;
    void sift(size_t position);

    Clock& clock_;
    Random& random_;
    EventSink& events_;
    Nanos now_;
    RunQueue run_queue_;
    RunQueue end_of_turn_;
    TraceRing trace_;
    std::vector<Timer*> timer_heap_;
    size_t timer_count_ = 0;
};

// Making a timer may allocate; starting one does not. Destroying one cancels it.
class Timer {
public:
    explicit Timer(Shard& shard);
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer();

    // Replaces any earlier start.
    void start(Nanos delay, Callback expired);
    void cancel();
    bool running() const { return position_ != stopped; }

private:
    friend class Shard;
    static constexpr size_t stopped = -1;

    Shard& shard_;
    Nanos deadline_ = 0;
    Callback expired_;
    size_t position_ = stopped;
};

}  // namespace svc
