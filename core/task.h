// Coroutines, for procedures that are long chains of requests: a login, a copy on write. Each thread reuses
// their frames, so they stop allocating once warm. None is ever cancelled: what it awaits fails instead.
#pragma once

#include <algorithm>
#include <coroutine>
#include <exception>
#include <utility>

#include "core/shard.h"

namespace svc {

struct RecycledFrame {
    static void* operator new(size_t bytes);  // NOLINT(*-new-delete-overloads, cert-dcl54-cpp)
    static void operator delete(void* frame, size_t bytes);
};

template <class T>
struct TaskResult {
    void return_value(T result) { value = std::move(result); }
    T take() { return std::move(value); }
    T value{};
};

template <>
struct TaskResult<void> {
    void return_void() {}
    void take() {}
};

// Starts when it is awaited.
template <class T = void>
class [[nodiscard]] Task {
public:
    struct promise_type : TaskResult<T>, RecycledFrame {
        struct ResumeCaller : std::suspend_always {
            std::coroutine_handle<> await_suspend(std::coroutine_handle<promise_type> self) noexcept {
                return self.promise().caller;
            }
        };
        Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
        std::suspend_always initial_suspend() { return {}; }
        ResumeCaller final_suspend() noexcept { return {}; }
        void unhandled_exception() { thrown = std::current_exception(); }

        std::coroutine_handle<> caller;
        std::exception_ptr thrown;
    };

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    ~Task() {
        if (handle_) handle_.destroy();
    }

    bool await_ready() const { return false; }
    std::coroutine_handle<> await_suspend(std::coroutine_handle<> caller) {
        handle_.promise().caller = caller;
        return handle_;
    }
    T await_resume() {
        if (handle_.promise().thrown) std::rethrow_exception(handle_.promise().thrown);
        return handle_.promise().take();
    }

private:
    explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}
    std::coroutine_handle<promise_type> handle_;
};

// Starts at once, and nobody awaits it.
struct Detached {
    struct promise_type {
        Detached get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() { std::terminate(); }
    };
};

// Awaits an operation that ends with a callback: `start` is handed the Callback that resumes the coroutine.
template <class Start>
auto until_called(Start start) {
    struct Awaiter : std::suspend_always {
        void await_suspend(std::coroutine_handle<> self) {
            start(Callback([self] { self.resume(); }));
        }
        Start start;
    };
    return Awaiter{{}, start};
}

inline Task<> sleep_for(Shard& shard, Nanos duration) {
    Timer timer(shard);
    co_await until_called([&](Callback resume) { timer.start(duration, resume); });
}

// False if `condition` still does not hold after `limit`.
template <class Condition>
Task<bool> poll_until(Shard& shard, Nanos limit, Condition condition) {
    const Nanos start = shard.now();
    while (!condition()) {
        const Nanos waited = shard.now() - start;
        if (waited >= limit) co_return false;
        co_await sleep_for(shard, std::clamp(waited / 4, 200 * microsecond, 20 * millisecond));
    }
    co_return true;
}

// A sleep that can be cut short. A ring while nobody sleeps is lost, so look at the state before sleeping.
class Alarm {
public:
    explicit Alarm(Shard& shard) : timer_(shard) {}

    Task<> sleep(Nanos duration) {
        co_await until_called([&](Callback resume) { timer_.start(duration, sleeper_ = resume); });
    }

    void ring() {
        if (timer_.running()) timer_.start(0, sleeper_);
    }

private:
    Timer timer_;
    Callback sleeper_;
};

}  // namespace svc
