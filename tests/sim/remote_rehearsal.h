// A FlashCopy of a secondary group, taken while replication goes on.
#pragma once

#include "tests/sim/remote_system.h"

namespace svc::sim {

class Rehearsal {
public:
    // Lets the world run until it has started, or has been refused.
    explicit Rehearsal(RemoteSystem& secondary);

    // Checks the targets, unless they have stopped, and removes them.
    void finish();

private:
    bool start();

    RemoteSystem& system_;
    std::vector<uint64_t> targets_;
    std::optional<RemoteSystem::Promise> promise_;
};

}  // namespace svc::sim
