// A node's right to answer hosts and to write to the back end. In a cluster it runs out unless it is renewed,
// so a node that was frozen or cut off knows by its own clock that another may have taken its place.
#pragma once

#include <cstdint>

#include "core/shard.h"

namespace svc {

class Lease {
public:
    // That of a single node, and of a process that has not served yet and so holds nothing stale.
    static constexpr Nanos forever = INT64_MAX;

    explicit Lease(Shard& shard) : clock_(shard.clock()), renewed_(shard.run_queue(), 0) {}

    // It asks the clock itself, because a process can be frozen in the middle of a turn.
    bool valid() const { return until_ == forever || clock_.now() < until_; }
    // `resume` runs after the next renewal. Ask `valid` again then.
    void await_renewal(WaitEntry& entry, Callback resume) { renewed_.sched_wait(entry, resume); }

    void set(Nanos until) {
        until_ = until;
        if (valid()) renewed_.sched_signal_all();
    }

private:
    Clock& clock_;
    Nanos until_ = forever;
    WaitChannel renewed_;
};

}  // namespace svc
