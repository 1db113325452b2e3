// A fixed number of objects, guarded by a semaphore. Objects are built on first use, in memory reserved at
// the start, and are reused as they were given back: most recent first, while they are still in the CPU
// cache.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/sched.h"

namespace svc {

template <class T>
class Pool {
public:
    Pool(RunQueue& run_queue, uint32_t capacity)
        : slots_(run_queue, capacity), items_(std::allocator<T>().allocate(capacity)), capacity_(capacity) {
        free_.reserve(capacity);
    }
    Pool(const Pool&) = delete;
    Pool& operator=(const Pool&) = delete;
    ~Pool() {
        std::destroy_n(items_, built_);
        std::allocator<T>().deallocate(items_, capacity_);
    }

    // Win a unit here before each `take`.
    WaitChannel& slots() { return slots_; }

    // The arguments go to the constructor, if the object has not been used before.
    template <class... Arguments>
    T& take(Arguments&&... arguments) {
        if (free_.empty()) {
            ASSERT(built_ < capacity_);
            return *new (items_ + built_++) T(std::forward<Arguments>(arguments)...);
        }
        T& item = *free_.back();
        free_.pop_back();
        return item;
    }

    // Signals `slots` too.
    void give_back(T& item) {
        ASSERT(free_.size() < built_);
        free_.push_back(&item);
        slots_.sched_signal();
    }

    uint32_t capacity() const { return capacity_; }
    uint32_t in_use() const { return built_ - static_cast<uint32_t>(free_.size()); }
    uint32_t index_of(const T& item) const { return static_cast<uint32_t>(&item - items_); }
    T* at(uint32_t index) { return index < built_ ? items_ + index : nullptr; }

private:
    WaitChannel slots_;
    T* items_;
    uint32_t capacity_;
    uint32_t built_ = 0;
    std::vector<T*> free_;
};

}  // namespace svc
