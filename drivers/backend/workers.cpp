#include "drivers/backend/workers.h"

#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace svc::backend {
namespace {

constexpr Nanos stuck_after = 10 * millisecond;
constexpr uint32_t max_threads = 512;
constexpr std::chrono::seconds idle_life(30);

}  // namespace

struct Workers::Shared {
    struct Job {
        std::function<void()> work;
        Callback done;
    };

    explicit Shared(Reactor& home) : reactor(home) {}

    void serve() {
        std::unique_lock lock(mutex);
        while (changed.wait_for(lock, idle_life, [this] { return closing || !jobs.empty(); }) && !closing) {
            Job job = std::move(jobs.front());
            jobs.pop_front();
            ++taken;
            lock.unlock();
            std::exchange(job.work, nullptr)();
            reactor.post([done = job.done] { done(); });
            lock.lock();
        }
        --threads;
        changed.notify_all();
    }

    Reactor& reactor;
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Job> jobs;
    uint64_t taken = 0;
    uint32_t threads = 0;
    bool closing = false;
};

Workers::Workers(Reactor& reactor) : shared_(std::make_shared<Shared>(reactor)), timer_(reactor.shard()) {}

Workers::~Workers() {
    std::unique_lock lock(shared_->mutex);
    shared_->closing = true;
    shared_->changed.notify_all();
    shared_->changed.wait(lock, [this] { return shared_->threads == 0; });
}

void Workers::start(std::function<void()> job, Callback done) {
    const std::lock_guard lock(shared_->mutex);
    shared_->jobs.push_back({std::move(job), done});
    if (shared_->threads == 0) add_thread();
    shared_->changed.notify_one();
    if (timer_.running()) return;
    taken_at_last_check_ = shared_->taken;
    timer_.start(stuck_after, [this] { check_progress(); });
}

void Workers::add_thread() {
    try {
        std::thread([shared = shared_] { shared->serve(); }).detach();
        ++shared_->threads;
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): `check_progress` tries again.
    }
}

void Workers::check_progress() {
    const std::lock_guard lock(shared_->mutex);
    if (shared_->jobs.empty()) return;
    const uint64_t started = shared_->taken - std::exchange(taken_at_last_check_, shared_->taken);
    if (started <= 1 && shared_->threads < max_threads) add_thread();
    timer_.start(stuck_after, [this] { check_progress(); });
}

}  // namespace svc::backend
