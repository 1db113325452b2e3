// A node's shards, each on a thread of its own, and the ways in which management's threads wait for them.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "core/courier.h"
#include "core/reactor.h"

namespace svc {
class RingMesh;
}

namespace svc::mgmt {

class Shards {
public:
    // One pinned to each core; with no cores, one that is not pinned. Throws Error if a core may not be used.
    Shards(EventSink& events, const std::vector<uint32_t>& cores);
    ~Shards();

    // Once, before they have any work: adds unpinned ones if there are fewer, and connects them all. Throws
    // Error after `stop`.
    void connect(uint32_t at_least);
    uint32_t size() const { return static_cast<uint32_t>(threads_.size()); }
    Reactor& reactor(uint32_t shard = 0);
    // Null if there is one shard.
    Mesh* mesh();
    // For any thread. From then on, any thread may destroy what lived on them.
    void stop();

private:
    class Thread;

    void run_while_all_wait(uint32_t first, const std::function<void()>& work);

    EventSink& events_;
    std::mutex mutex_;  // Keeps `connect` and `stop` apart.
    bool stopped_ = false;
    std::vector<std::unique_ptr<Thread>> threads_;
    std::unique_ptr<RingMesh> mesh_;
};

// Runs `work` on the reactor for each of a range. Hosts' requests get their turn between batches.
template <class Range, class Work>
void call_for_each(Reactor& reactor, Range& range, Work work) {
    constexpr size_t batch = 256;
    for (auto next = range.begin(); next != range.end();)
        reactor.call([&] {
            for (size_t count = 0; count < batch && next != range.end(); ++count) work(*next++);
        });
}

// Counts operations that were started on shards, so that another thread can wait for all of them later.
class Pending {
public:
    // Pass the result as an operation's `done`.
    Callback add();
    void wait();
    // False if some are left.
    bool wait_for(std::chrono::milliseconds patience);

private:
    std::mutex mutex_;
    std::condition_variable ended_;
    size_t count_ = 0;
};

}  // namespace svc::mgmt
