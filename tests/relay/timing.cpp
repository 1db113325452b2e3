#include "tests/relay/timing.h"

#include <algorithm>
#include <ctime>

namespace svc::relay {

Seconds now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return static_cast<Seconds>(time.tv_sec) + static_cast<Seconds>(time.tv_nsec) / 1e9;
}

void Wire::send(size_t bytes, Action arrive) { waiting_.push_back({bytes, now(), std::move(arrive)}); }

Seconds Wire::end_of_sending(const Packet& packet) const {
    const Seconds duration =
        bytes_per_second_ > 0 ? static_cast<double>(packet.bytes) / bytes_per_second_ : 0;
    return std::max(free_at_, packet.time) + duration;
}

Seconds Wire::advance() {
    if (stalled_) return never;
    const Seconds time = now();
    while (!waiting_.empty() && end_of_sending(waiting_.front()) <= time) {
        free_at_ = end_of_sending(waiting_.front());
        in_flight_.push_back({0, free_at_ + delay_, std::move(waiting_.front().arrive)});
        waiting_.pop_front();
    }
    while (!in_flight_.empty() && in_flight_.front().time <= time) {
        const Action arrive = std::move(in_flight_.front().arrive);
        in_flight_.pop_front();
        arrive();
    }
    return std::min(waiting_.empty() ? never : end_of_sending(waiting_.front()),
                    in_flight_.empty() ? never : in_flight_.front().time);
}

void Wire::set_rate(double bytes_per_second) {
    bytes_per_second_ = bytes_per_second;
    free_at_ = now();
}

void Wire::set_stalled(bool stalled) {
    if (stalled_ && !stalled) free_at_ = now();
    stalled_ = stalled;
}

void Wire::drop_all() {
    waiting_.clear();
    in_flight_.clear();
}

void Disk::submit(Command command) {
    advance();
    outside_.push_back(std::move(command));
    admit(now());
}

void Disk::admit(Seconds time) {
    for (; !outside_.empty() && queued_ < queue_depth; outside_.pop_front(), ++queued_) {
        const uint64_t index = std::min(outside_.front().lba / sectors_per_actuator(), shape_.actuators - 1);
        Actuator& actuator = actuators_[index];
        actuator.queue.push_back(std::move(outside_.front()));
        if (actuator.queue.size() == 1) start(actuator, time);
    }
}

void Disk::start(Actuator& actuator, Seconds time) const {
    const Command& command = actuator.queue.front();
    actuator.busy_until = time + shape_.overhead + (command.lba == actuator.position ? 0 : shape_.seek) +
                          static_cast<double>(command.bytes) / shape_.bytes_per_second;
    actuator.position = command.lba + command.sectors;
}

Seconds Disk::advance() {
    for (const Seconds time = now();;) {
        Actuator& first = *std::min_element(actuators_.begin(), actuators_.end(),
                                            [](auto& a, auto& b) { return a.busy_until < b.busy_until; });
        const Seconds ended = first.busy_until;
        if (ended > time) return ended;
        first.queue.front().done();
        first.queue.pop_front();
        --queued_;
        first.busy_until = never;
        if (!first.queue.empty()) start(first, ended);
        admit(ended);
    }
}

}  // namespace svc::relay
