#include "mgmt/shard_thread.h"

#include <pthread.h>

#include "core/error.h"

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

ShardThread::ShardThread(EventSink& events, std::optional<uint32_t> core)
    : shard_(clock_, random_, events), thread_([this] { reactor_.run(); }) {
    pthread_setname_np(thread_.native_handle(), "shard0");
    if (!core) return;
    give_new_threads_every_core();
    cpu_set_t cores;
    CPU_ZERO(&cores);
    CPU_SET(*core, &cores);
    if (pthread_setaffinity_np(thread_.native_handle(), sizeof cores, &cores) == 0) return;
    stop();
    throw Error(
        "cores names core {}, which this process may not use; choose one that \"taskset -cp $$\" lists, or "
        "remove the key",
        *core);
}

void ShardThread::stop() {
    if (!thread_.joinable()) return;
    reactor_.stop();
    thread_.join();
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
