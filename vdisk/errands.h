// What the layers' coroutines start, and wait for. All waiting is on the shard's own semaphores and locks.
#pragma once

#include "core/block_device.h"
#include "core/task.h"

namespace svc::vdisk {

// Owns coroutines that nobody awaits. Its end destroys those that have not ended, as a crash would.
class Errands {
public:
    Errands() = default;
    ~Errands() { abandon(); }

    void spawn(Task<> task) { run(*this, std::move(task)); }
    void abandon();

private:
    struct Root {
        struct promise_type : ListNode, RecycledFrame {
            promise_type(Errands& owner, Task<>& /*task*/) { owner.running_.push_back(*this); }
            Root get_return_object() { return {}; }
            std::suspend_never initial_suspend() { return {}; }
            std::suspend_never final_suspend() noexcept { return {}; }
            void return_void() {}
            void unhandled_exception() { std::terminate(); }
        };
    };

    static Root run(Errands& owner, Task<> task);

    List<Root::promise_type> running_;
};

// Runs tasks side by side. Always await `join`, which gives the first error.
class Fork {
public:
    explicit Fork(RunQueue& run_queue) : ended_(run_queue, 0) {}

    void add(Task<Status> task) {
        ++added_;
        branches_.spawn(branch(std::move(task)));
    }
    Task<Status> join();

private:
    Task<> branch(Task<Status> task);

    WaitChannel ended_;
    uint32_t added_ = 0;
    Status status_ = Status::ok;
    Errands branches_;
};

// Awaits a call in the manner of `sched_wait`: true if it is over, or else its Callback runs later.
template <class Start>
auto unless_ready(Start start) {
    struct Awaiter : std::suspend_always {
        bool await_suspend(std::coroutine_handle<> self) {
            return !start(Callback([self] { self.resume(); }));
        }
        Start start;
    };
    return Awaiter{{}, start};
}

// Until the channel's next `sched_signal_all`.
Task<> next_signal(WaitChannel& channel);

// A unit of a semaphore, from `take` until the end of the scope.
class Turn {
public:
    explicit Turn(WaitChannel& channel) : channel_(channel) {}
    ~Turn() {
        if (asked_ && !wait_cancel(entry_)) channel_.sched_signal();
    }

    bool try_take() { return asked_ = channel_.sched_try(); }
    auto take() {
        asked_ = true;
        return unless_ready([this](Callback resume) { return channel_.sched_wait(entry_, resume); });
    }

private:
    WaitChannel& channel_;
    WaitEntry entry_;
    bool asked_ = false;
};

struct Range {
    uint64_t size() const { return end - begin; }
    bool empty() const { return begin >= end; }

    uint64_t begin = 0;
    uint64_t end = 0;
};

inline constexpr Range everything{0, UINT64_MAX};

// Part of a range lock, from `share` or `own` until `release` or the end of the scope.
class Hold {
public:
    explicit Hold(RangeLock& lock) : lock_(lock) {}
    ~Hold() { release(); }

    auto take(Range range, RangeLock::Mode mode) {
        return unless_ready([this, range, mode](Callback resume) {
            return lock_.acquire(hold_, range.begin, range.end, mode, resume);
        });
    }
    auto share(Range range) { return take(range, RangeLock::Mode::shared); }
    auto own(Range range) { return take(range, RangeLock::Mode::exclusive); }
    void release() {
        if (hold_.linked()) lock_.release(hold_);
    }

private:
    RangeLock& lock_;
    RangeHold hold_;
};

// What a `BlockIo` asks for, as a value.
struct Access : Range {
    static Access of(const BlockIo& io) {
        return {{io.sector, io.end()}, io.operation, io.data_of(io.sector, io.sectors), io.weight, io.owner};
    }
    static Access of(Operation operation, Range range, PageSpan data = {}) {
        return {range, operation, data};
    }

    // The part of it that lies in `range`.
    Access within(Range range) const;
    Access at(uint64_t sector) const { return {{sector, sector + size()}, operation, data, weight, owner}; }
    Access as(Operation other) const { return {*this, other, data, weight, owner}; }
    // A write of what was read, or an unmap if that is all zeros.
    Access as_copy() const { return as(data.is_zero() ? Operation::unmap : Operation::write); }

    Operation operation = Operation::read;
    PageSpan data;
    uint16_t weight = 100;
    uint64_t owner = 0;
};

// The leading part of a range, of which something is true throughout or false throughout.
struct Stretch {
    Status status = Status::ok;
    bool is_set = false;
    uint64_t end = 0;
};

Task<Status> perform(BlockDevice& device, Access access);
// Whether it is mapped.
Task<Stretch> probe(BlockDevice& device, Range range);

}  // namespace svc::vdisk
