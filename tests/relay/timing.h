// The two things that take time: a wire and a disk's actuators. Each computes when work ends from when the
// work before it ended, so a relay that wakes late catches up and the modelled rate holds.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <vector>

namespace svc::relay {

using Seconds = double;
using Action = std::function<void()>;
inline constexpr Seconds never = std::numeric_limits<Seconds>::infinity();

Seconds now();

// One direction of a cable: first in, first out, for all connections together.
class Wire {
public:
    void send(size_t bytes, Action arrive);
    // Delivers what is due, and returns when to call again.
    Seconds advance();

    void set_rate(double bytes_per_second);  // 0: no limit.
    void set_delay(Seconds delay) { delay_ = delay; }
    void set_stalled(bool stalled);
    void drop_all();

private:
    struct Packet {
        size_t bytes;
        Seconds time;  // When it entered or, once it is in flight, when it will arrive.
        Action arrive;
    };
    Seconds end_of_sending(const Packet& packet) const;

    std::deque<Packet> waiting_, in_flight_;
    double bytes_per_second_ = 0;
    Seconds delay_ = 0, free_at_ = 0;
    bool stalled_ = false;
};

// A disk whose actuators each serve an equal range of sectors, in order of arrival. They share one queue of
// 32 commands; further commands wait outside it, whichever actuator they are for, as behind a SATA adapter.
class Disk {
public:
    struct Shape {
        uint64_t sectors, actuators;
        Seconds overhead;  // Paid by every command.
        Seconds seek;      // Paid by a command that does not start where the last one ended.
        double bytes_per_second;
    };
    struct Command {
        uint64_t lba, sectors, bytes;
        Action done;
    };

    explicit Disk(const Shape& shape) : shape_(shape), actuators_(shape.actuators) {}
    uint64_t actuator_count() const { return shape_.actuators; }
    uint64_t sectors_per_actuator() const { return shape_.sectors / shape_.actuators; }

    void submit(Command command);
    // Completes what is due, and returns when to call again.
    Seconds advance();

private:
    static constexpr size_t queue_depth = 32;
    struct Actuator {
        std::deque<Command> queue;
        uint64_t position = 0;
        Seconds busy_until = never;
    };
    void admit(Seconds time);
    void start(Actuator& actuator, Seconds time) const;

    Shape shape_;
    std::vector<Actuator> actuators_;
    std::deque<Command> outside_;
    size_t queued_ = 0;
};

}  // namespace svc::relay
