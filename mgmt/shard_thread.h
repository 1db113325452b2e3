// A shard on a thread of its own, and the ways in which management's threads wait for it.
#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "core/reactor.h"

namespace svc::mgmt {

class ShardThread {
public:
    // Throws Error if the thread may not run on `core`.
    ShardThread(EventSink& events, std::optional<uint32_t> core);
    ~ShardThread() { stop(); }

    Shard& shard() { return shard_; }
    Reactor& reactor() { return reactor_; }
    // From then on, any thread may destroy what lived on the shard.
    void stop();

private:
    SystemClock clock_;
    SystemRandom random_;
    Shard shard_;
    Reactor reactor_{shard_};
    std::thread thread_;
};

// Counts operations that were started on the shard, so that another thread can wait for all of them later.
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
