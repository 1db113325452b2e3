// A thread for work that must be done in the end, however often it fails on the way.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace svc::mgmt {

class Worker {
public:
    // `round` runs at the start, after each `wake`, every `interval`, and soon after it has thrown Error.
    Worker(std::string purpose, std::chrono::milliseconds interval, std::function<void()> round)
        : purpose_(std::move(purpose)), interval_(interval), round_(std::move(round)) {}
    ~Worker() { stop(); }

    void start();
    // For any thread, the shard too.
    void wake();
    // Waits for the round that is running.
    void stop();

private:
    void run();

    const std::string purpose_;  // Ends "cannot ..." in the log.
    const std::chrono::milliseconds interval_;
    const std::function<void()> round_;
    std::mutex mutex_;
    std::condition_variable changed_;
    bool woken_ = false;
    bool stopping_ = false;
    std::thread thread_;
};

// What any thread leaves for one worker.
template <class T>
class Inbox {
public:
    void add(T item) {
        const std::lock_guard lock(mutex_);
        items_.push_back(std::move(item));
    }
    // They stay until they are dropped.
    std::vector<T> items() const {
        const std::lock_guard lock(mutex_);
        return items_;
    }
    void drop_first(size_t count) {
        const std::lock_guard lock(mutex_);
        items_.erase(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(count));
    }

private:
    mutable std::mutex mutex_;
    std::vector<T> items_;
};

}  // namespace svc::mgmt
