#include "core/shard.h"

#include <algorithm>
#include <utility>

namespace svc {

bool Shard::finish_turn() {
    uint32_t ran = 0;
    for (; !timer_heap_.empty() && timer_heap_.front()->deadline_ <= now_; ++ran) {
        Timer& timer = *timer_heap_.front();
        timer.cancel();
        timer.expired_();
    }
    ran += run_queue_.sched_run();
    ran += end_of_turn_.sched_run();
    return ran > 0;
}

std::optional<Nanos> Shard::next_deadline() const {
    if (timer_heap_.empty()) return std::nullopt;
    return timer_heap_.front()->deadline_;
}

void Shard::sift(size_t position) {
    const auto deadline = [&](size_t at) { return timer_heap_[at]->deadline_; };
    const auto move_to = [&](size_t other) {
        std::swap(timer_heap_[position], timer_heap_[other]);
        timer_heap_[position]->position_ = position;
        position = other;
    };
    while (position > 0 && deadline(position) < deadline((position - 1) / 2)) move_to((position - 1) / 2);
    for (size_t child = 0; (child = 2 * position + 1) < timer_heap_.size(); move_to(child)) {
        if (child + 1 < timer_heap_.size() && deadline(child + 1) < deadline(child)) ++child;
        if (deadline(position) <= deadline(child)) break;
    }
    timer_heap_[position]->position_ = position;
}

Timer::Timer(Shard& shard) : shard_(shard) {
    if (++shard.timer_count_ > shard.timer_heap_.capacity())
        shard.timer_heap_.reserve(2 * shard.timer_count_);
}

Timer::~Timer() {
    cancel();
    --shard_.timer_count_;
}

void Timer::start(Nanos delay, Callback expired) {
    // Never due in the turn that started it, so a timer that restarts itself cannot hold the shard.
    deadline_ = shard_.now() + std::max<Nanos>(delay, 1);
    expired_ = expired;
    if (!running()) {
        position_ = shard_.timer_heap_.size();
        shard_.timer_heap_.push_back(this);
    }
    shard_.sift(position_);
}

void Timer::cancel() {
    if (!running()) return;
    const size_t hole = std::exchange(position_, stopped);
    shard_.timer_heap_[hole] = shard_.timer_heap_.back();
    shard_.timer_heap_.pop_back();
    if (hole < shard_.timer_heap_.size()) shard_.sift(hole);
}

}  // namespace svc
