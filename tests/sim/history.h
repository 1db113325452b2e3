// Checks that each cell of a row behaves as one register (Gibbons and Korach, "Testing shared memories"). A
// write and the reads that saw it form a cluster. A history is linearizable unless two clusters must each
// come before the other, because each has an operation that ended before one of the other's began.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace svc::sim {

// Orders the starts and ends of operations.
using Tick = uint32_t;
inline constexpr Tick never = UINT32_MAX;
Tick next_tick();

class Origin;
// As "vdisk.write", if it names a vdisk.
std::string describe_value(uint32_t value);

class History {
public:
    // Write 0 is the zeros that every cell starts with.
    struct Write {
        uint32_t first = 0;
        uint32_t count = 0;
        uint32_t value = 0;
        Tick start = 0;
        Tick acknowledged = never;
        // It failed, so it may show or not; but not on top of a write that began after this.
        Tick given_up = never;
        bool durable = false;  // Promised to outlast the loss of every cache.
        bool atomic = false;
        bool refused = false;      // It must never show.
        Origin* origin = nullptr;  // If set, it says what each cell gets.
    };

    History();

    uint32_t next_write() const { return static_cast<uint32_t>(writes.size()); }
    uint32_t begin_write(uint32_t first, uint32_t count, uint32_t value);
    // A durable write, of zeros or from `origin`, that costs nothing for cells that are never looked at.
    uint32_t begin_sweep(uint32_t first, uint32_t count, Origin* origin);

    // For a read that began at `start` and ends at `end`. False if it cannot have seen that.
    bool observe(uint32_t cell, uint32_t value, Tick start, Tick end);
    // For a read at some instant between the two, which it moves together as far as the value tells.
    void observe_within(uint32_t cell, uint32_t value, Tick& earliest, Tick& latest);
    // Whether a read that began at `start` could see that value, or any other.
    bool may_be(uint32_t cell, uint32_t value, Tick start, Tick end = never);
    bool may_differ_from(uint32_t cell, uint32_t value, Tick start);
    // True if `value` is that of `write`, or of one that may have replaced it.
    bool is_as_new_as(uint32_t cell, uint32_t value, uint32_t write) const;
    // The value of the last write to begin.
    uint32_t latest(uint32_t cell) const;

    // From now on a cell may go back as far as its last durable write or, if `even_durable`, to any.
    void forgive(bool even_durable);
    std::string describe(uint32_t cell, bool with_origins = true) const;

    std::vector<Write> writes;

private:
    struct Version {
        uint32_t write = 0;
        Tick first_read_end = never;
        Tick last_start = 0;  // Of the write, or of a read that saw it.
        uint32_t older = 0;
        bool superseded = false;  // For good, whatever has been forgiven.
    };

    struct Match {
        Version* version = nullptr;
        bool sure = false;  // No other could have been it.
    };

    bool touched(uint32_t cell) const { return cell < heads_.size() && heads_[cell] != 0; }
    bool is_blank(uint32_t cell) const { return sweeps_.empty() && !touched(cell); }
    void touch(uint32_t cell);
    Tick first_end(const Version& version) const;
    bool is_readable(uint32_t cell, const Version& version, Tick start, Tick end) const;
    Match find(uint32_t cell, uint32_t value, Tick start, Tick end);
    void learn(uint32_t cell, Version& seen, uint32_t value, Tick start, Tick end);
    void add_version(uint32_t cell, uint32_t write);
    void show_whole(uint32_t write, Tick end);

    std::vector<uint32_t> heads_;    // Each cell's newest version, or 0.
    std::vector<Version> versions_;  // The first is not used.
    std::vector<uint32_t> sweeps_;
};

}  // namespace svc::sim
