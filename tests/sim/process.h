// One run of svcnode: a shard on a clock of its own, which can be frozen or killed, also in the middle of a
// turn. A dead process is never turned again and never destroyed, so nothing in it has to be unwound.
#pragma once

#include <csetjmp>

#include "core/shard.h"
#include "tests/sim/world.h"
#include "tests/support/test_shard.h"

namespace svc::sim {

class Process final : private Clock, private EventSink {
public:
    // Its clock gains `drift` nanoseconds in a million. A turn comes up to `sloth` late.
    Process(uint32_t node_id, int64_t drift, Nanos sloth);
    // The one whose code is running, if any.
    static Process* running();

    // These run `action` in a turn, unless the process dies first.
    void post(Action action);
    void post_after(Nanos delay, Action action);

    void kill();
    void freeze(Nanos duration);
    void thaw();
    bool alive() const { return alive_; }
    bool awake() const { return alive_ && !frozen_; }

    // Runs `action` at the process's `steps`th contact with the world from now.
    void set_trap(uint32_t steps, Action action);
    // Every fake calls this first. It returns late if a trap freezes the process, and never if one kills it.
    void step();

    // Notes which edges its state machines have taken.
    void collect_transitions();

    const uint32_t node;
    size_t configuration = 0;  // The version that it has applied.

private:
    Nanos now() const override;
    void raise(const EventKind& kind, EventObject object, std::string detail) override;
    void clear(const EventKind& /*kind*/, EventObject /*object*/) override {}

    Nanos local_time() const;
    void wake();
    void turn();
    void set_alarm();

    const char scene_ = scene();
    const int64_t drift_;
    const Nanos sloth_;
    const Nanos boot_time_;
    test::SeededRandom random_;
    std::vector<Action> inbox_;
    std::vector<Action> batch_;
    bool alive_ = true;
    bool frozen_ = false;
    bool waking_ = false;
    bool in_turn_ = false;
    Nanos alarm_at_ = INT64_MAX;
    uint32_t steps_to_trap_ = 0;
    Action trap_;
    std::jmp_buf end_of_turn_{};
    uint64_t turns_ = 0;
    Nanos collected_until_ = 0;

public:
    Shard shard;
};

}  // namespace svc::sim
