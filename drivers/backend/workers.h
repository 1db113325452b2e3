// Threads for the system calls that can block: open, stat, glob and SG_IO. Another starts whenever those
// there are all stuck, so that a sick path holds up no other.
#pragma once

#include <functional>
#include <memory>

#include "core/reactor.h"
#include "core/task.h"

namespace svc::backend {

class Workers {
public:
    explicit Workers(Reactor& reactor);
    // Every job must have ended.
    ~Workers();

    // `job` runs on another thread and must not throw; then `done` runs on the shard.
    void start(std::function<void()> job, Callback done);

    template <class Job>
    auto run(Job job) {
        return until_called([this, job](Callback resume) { start(job, resume); });
    }

private:
    struct Shared;

    void add_thread();
    void check_progress();

    std::shared_ptr<Shared> shared_;
    Timer timer_;
    uint64_t taken_at_last_check_ = 0;
};

}  // namespace svc::backend
