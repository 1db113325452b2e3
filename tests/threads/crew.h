// Three shards on real threads, with rings between them. Each sleeps as soon as it has nothing to do, and for
// longer than any test may take, so a lost wake-up hangs the test.
#pragma once

#include <array>
#include <thread>

#include "core/ring_mesh.h"
#include "tests/support/test_shard.h"

namespace svc::test {

class Crew {
public:
    static constexpr uint32_t size = 3;

    Crew() {
        for (Member& member : members_)
            member.thread = std::thread([&member] {
                while (!member.stopping) member.reactor.turn(3600 * second);
            });
    }
    ~Crew() { stop(); }

    // Call it before destroying anything that the shards use.
    void stop() {
        for (Member& member : members_) {
            if (!member.thread.joinable()) continue;
            member.reactor.post([&member] { member.stopping = true; });
            member.thread.join();
        }
    }

    Shard& shard(uint32_t number) { return members_.at(number).shard; }
    Reactor& reactor(uint32_t number) { return members_.at(number).reactor; }
    Mesh& mesh() { return mesh_; }

private:
    struct Member {
        SystemClock clock;
        SystemRandom random;
        RecordedEvents events;
        Shard shard{clock, random, events};
        Reactor reactor{shard};
        bool stopping = false;
        std::thread thread;
    };

    std::array<Member, size> members_;
    RingMesh mesh_{{&reactor(0), &reactor(1), &reactor(2)}};
};

}  // namespace svc::test
