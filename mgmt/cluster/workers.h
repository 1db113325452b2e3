// Threads that take up tasks in the order given.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace svc::cluster {

class Workers {
public:
    explicit Workers(size_t count) {
        for (size_t i = 0; i < count; ++i) threads_.emplace_back([this] { work(); });
    }
    ~Workers() { stop(); }

    void add(std::function<void()> task) {
        const std::lock_guard lock(mutex_);
        if (!stopping_) tasks_.push_back(std::move(task));
        changed_.notify_one();
    }

    // Waits for the tasks that have begun, and drops the rest.
    void stop() {
        {
            const std::lock_guard lock(mutex_);
            stopping_ = true;
        }
        changed_.notify_all();
        threads_.clear();
    }

private:
    void work() {
        std::unique_lock lock(mutex_);
        while (true) {
            changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
            if (stopping_) return;
            const std::function<void()> task = std::move(tasks_.front());
            tasks_.pop_front();
            lock.unlock();
            task();
            lock.lock();
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::function<void()>> tasks_;
    bool stopping_ = false;
    std::vector<std::jthread> threads_;
};

}  // namespace svc::cluster
