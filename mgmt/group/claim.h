// Whether a node that serves nothing may go on alone, from the group's record. It may if no other cache can
// hold more of the acknowledged writes than its own.
#pragma once

#include <string_view>

#include "mgmt/group/arbiter.h"
#include "mgmt/group/environment.h"

namespace svc::group {

struct Claimant {
    uint32_t node = 0;
    uint64_t cache = 0;
    bool damaged = false;
    Nanos waited = 0;  // Since it can last have granted a lease.
};

struct Claim {
    enum class Step : uint8_t {
        wait,
        confess,  // The record must first say what has become of this node's cache: propose `record`.
        go_on,
    };

    Step step = Step::wait;
    std::string_view obstacle;
    Nanos delay = 0;  // If only time is the obstacle.
    Record record;
    bool cache_counts = false;  // It may hold writes that the back end lacks. If not, it is stale.
    bool writes_lost = false;   // No cache is left that has them.
    bool contested = false;     // Another node may hold a lease from the arbiter.
};

Claim weigh_claim(const Claimant& claimant, const View& view);

}  // namespace svc::group
