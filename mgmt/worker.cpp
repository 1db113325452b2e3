#include "mgmt/worker.h"

#include "core/error.h"
#include "core/log.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::milliseconds retry_pause{250};

}  // namespace

void Worker::start() {
    thread_ = std::thread([this] { run(); });
}

void Worker::wake() {
    const std::lock_guard lock(mutex_);
    woken_ = true;
    changed_.notify_one();
}

void Worker::stop() {
    {
        const std::lock_guard lock(mutex_);
        stopping_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) thread_.join();
}

void Worker::run() {
    bool failing = false;
    std::unique_lock lock(mutex_);
    while (!stopping_) {
        woken_ = false;
        lock.unlock();
        try {
            round_();
            failing = false;
        } catch (const Error& error) {
            if (!std::exchange(failing, true)) log::warning("cannot {} yet: {}", purpose_, error.what());
        }
        lock.lock();
        changed_.wait_for(lock, failing ? retry_pause : interval_,
                          [&] { return stopping_ || (woken_ && !failing); });
    }
}

}  // namespace svc::mgmt
