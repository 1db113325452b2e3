#include "mgmt/shards.h"

#include <pthread.h>

#include <optional>
#include <thread>

#include "core/error.h"
#include "core/ring_mesh.h"

namespace svc::mgmt {
namespace {

// A new thread would otherwise have its creator's cores, and the shard's helpers would crowd its own.
void give_new_threads_every_core() {
    cpu_set_t cores;
    pthread_attr_t defaults;
    ASSERT(sched_getaffinity(0, sizeof cores, &cores) == 0 && pthread_getattr_default_np(&defaults) == 0);
    pthread_attr_setaffinity_np(&defaults, sizeof cores, &cores);
    pthread_setattr_default_np(&defaults);
    pthread_attr_destroy(&defaults);
}

}  // namespace

class Shards::Thread {
public:
    Thread(EventSink& events, uint32_t number)
        : shard_(clock_, random_, events), thread_([this] { reactor_.run(); }) {
        pthread_setname_np(thread_.native_handle(), fmt::format("shard{}", number).c_str());
    }
    ~Thread() { stop(); }

    Reactor& reactor() { return reactor_; }

    void pin(uint32_t core) {
        cpu_set_t cores;
        CPU_ZERO(&cores);
        CPU_SET(core, &cores);
        if (pthread_setaffinity_np(thread_.native_handle(), sizeof cores, &cores) == 0) return;
        throw Error(
            "cores names core {}, which this process may not use; choose among those that \"taskset -cp $$\" "
            "lists, or remove the key",
            core);
    }

    void stop() {
        if (!thread_.joinable()) return;
        reactor_.stop();
        thread_.join();
    }

private:
    SystemClock clock_;
    SystemRandom random_;
    Shard shard_;
    Reactor reactor_{shard_};
    std::thread thread_;
};

Shards::Shards(EventSink& events, const std::vector<uint32_t>& cores) : events_(events) {
    if (!cores.empty()) give_new_threads_every_core();
    do threads_.push_back(std::make_unique<Thread>(events_, size()));
    while (size() < cores.size());
    for (size_t shard = 0; shard < cores.size(); ++shard) threads_[shard]->pin(cores[shard]);
}

Shards::~Shards() { stop(); }

void Shards::connect(uint32_t at_least) {
    const std::lock_guard lock(mutex_);
    if (stopped_) throw Error("the node is stopping");
    while (size() < at_least) threads_.push_back(std::make_unique<Thread>(events_, size()));
    if (size() == 1) return;
    std::vector<Reactor*> reactors;
    reactors.reserve(size());
    for (const auto& thread : threads_) reactors.push_back(&thread->reactor());
    run_while_all_wait(0, [&] { mesh_ = std::make_unique<RingMesh>(reactors); });
}

void Shards::run_while_all_wait(uint32_t first, const std::function<void()>& work) {
    if (first == size()) return work();
    reactor(first).call([&] { run_while_all_wait(first + 1, work); });
}

Reactor& Shards::reactor(uint32_t shard) { return threads_.at(shard)->reactor(); }

Mesh* Shards::mesh() { return mesh_.get(); }

// In this order, because a shard may be waiting for a later one.
void Shards::stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    for (const auto& thread : threads_) thread->stop();
}

Callback Pending::add() {
    const std::lock_guard lock(mutex_);
    ++count_;
    return [this] {
        const std::lock_guard ending(mutex_);
        if (--count_ == 0) ended_.notify_all();
    };
}

void Pending::wait() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return count_ == 0; });
}

bool Pending::wait_for(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    return ended_.wait_for(lock, patience, [this] { return count_ == 0; });
}

}  // namespace svc::mgmt
