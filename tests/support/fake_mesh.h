// Couriers between test shards, on one thread. Each keeps its order; the seed decides which goes next.
#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "core/courier.h"
#include "tests/support/test_shard.h"

namespace svc::test {

class FakeMesh final : public Mesh {
public:
    class Queue final : public Courier {
    public:
        void send(Callback job) override {
            jobs.push_back(job);
            ++sent;
        }
        bool is_ready() const { return !held && !jobs.empty(); }
        void deliver_one() {
            const Callback job = jobs.front();
            jobs.pop_front();
            job();
        }

        bool held = false;  // `step` and `settle` leave its jobs where they are.
        uint64_t sent = 0;
        std::deque<Callback> jobs;
    };

    explicit FakeMesh(std::vector<TestShard*> shards, uint64_t seed = 1)
        : shards_(std::move(shards)), queues_(shards_.size() * shards_.size()), dice_(seed) {}

    uint32_t shards() const override { return static_cast<uint32_t>(shards_.size()); }
    Queue& courier(uint32_t from, uint32_t to) override { return queues_.at(from * shards_.size() + to); }

    // Runs one job, or one turn of one shard. False if there is nothing to run.
    bool step() {
        ready_.clear();
        for (Queue& queue : queues_)
            if (queue.is_ready()) ready_.emplace_back([&queue] { queue.deliver_one(); });
        for (TestShard* shard : shards_)
            if (shard->has_work()) ready_.emplace_back([shard] { shard->finish_turn(); });
        if (ready_.empty()) return false;
        ready_[dice_.below(ready_.size())]();
        return true;
    }

    // Steps until nothing is left to run, without moving the clocks.
    void settle() {
        while (step()) {
        }
    }

    // Moves all clocks on together, from one timer to the next.
    void advance(Nanos duration) {
        for (settle(); duration > 0; settle()) {
            Nanos leap = duration;
            for (const TestShard* shard : shards_)
                if (const auto deadline = shard->next_deadline())
                    leap = std::clamp<Nanos>(*deadline - shard->fake_clock.time, 0, leap);
            duration -= leap;
            for (TestShard* shard : shards_) {
                shard->fake_clock.time += leap;
                shard->begin_turn();
                shard->finish_turn();
            }
        }
    }

private:
    std::vector<TestShard*> shards_;
    std::vector<Queue> queues_;
    std::vector<Callback> ready_;
    SeededRandom dice_;
};

}  // namespace svc::test
