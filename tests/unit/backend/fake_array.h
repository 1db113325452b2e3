// SCSI disks, and cables to them, on a fake clock; and the real registry, queue and multipath on top.
#pragma once

#include <deque>
#include <list>
#include <optional>

#include "drivers/backend/registry.h"
#include "tests/support/memory_disk.h"

namespace svc::backend::test {

using svc::test::TestShard;

struct FakeDisk {
    bool lets_write(uint64_t login) const { return !reserved || keys.contains(login); }
    // The writes that the array has accepted from logins that are gone, and that nobody has aborted, land
    // now.
    void land_orphans();

    std::string wwid;
    uint64_t sectors = 1 << 14;
    Limits limits;
    svc::test::Medium medium;
    bool keeps_data = true;  // False for tests of speed: only the label is kept.
    bool is_vdisk = false;

    bool has_reservations = true;
    bool has_preempt_and_abort = true;
    bool reserved = false;
    std::map<uint64_t, uint64_t> keys;    // By login.
    std::set<uint64_t> preempted;         // Logins that have yet to be told.
    std::map<uint64_t, uint32_t> aborts;  // By login.
    bool aborts_silently = false;         // Else a live login's commands are waited for, as tgt does.
    // What a login was writing when it ended is lost, or is stuck in its cable, or is among the `orphans`.
    bool has_late_writes = false;
    std::vector<std::pair<uint64_t, std::function<void()>>> orphans;  // With their logins.
    uint32_t resets = 0;
    uint32_t flushes = 0;
    std::deque<Outcome> flush_faults;

    struct Actuator {
        Nanos busy_until = 0;
        uint64_t position = 0;
    };
    std::vector<Actuator> actuators;  // None: it takes no time.
    Nanos seek = 4 * millisecond;
    double bytes_per_nanosecond = 0.2;

    std::function<Outcome(const Command&)> fault;
    uint64_t commands = 0;
    uint32_t in_flight = 0;
    uint32_t most_in_flight = 0;
};

class FakePath;

struct FakeCable {
    enum class State : uint8_t { up, cut, stalled };

    void cut();
    // Writes that were stuck in it reach the disk now, even from logins that have long been given up.
    void mend();

    std::string name;
    State state = State::up;
    double bytes_per_nanosecond = 1;
    Nanos delay = 0;  // Added to each round trip.
    Nanos busy_until = 0;
    std::vector<std::function<void()>> stuck_writes;
    std::vector<FakePath*> paths;
};

// A LUN as seen down one cable.
struct FakePort {
    std::string name;
    FakeCable* cable;
    FakeDisk* disk;
    Access access = Access::optimized;
    bool attention = false;
    uint64_t commands = 0;
};

// One process's way to its ports. Nodes share disks, but each has ports and cables of its own, and each may
// have its own shard. Keys and late writes stay with the disks and cables, so they outlive it.
struct FakeAdapter {
    // For a Registry, which must not outlive this.
    std::vector<std::unique_ptr<PathSource>> sources();
    // Nothing of this process reaches a disk any more, but for its late writes. Its commands fail, so that
    // `Registry::stop` can clear it away.
    void crash();

    Shard& shard;
    svc::test::SeededRandom& dice;
    std::deque<FakePort>& ports;
    const Timeouts& timeouts;
    bool crashed = false;
    std::vector<FakePath*> paths;
};

template <class T>
Detached deliver(Task<T> task, std::optional<T>& result, std::exception_ptr& thrown) {
    try {
        result = co_await task;
    } catch (...) {
        thrown = std::current_exception();
    }
}

template <class T>
T run_on(TestShard& shard, Task<T> task) {
    std::optional<T> result;
    std::exception_ptr thrown;
    deliver(std::move(task), result, thrown);
    ASSERT(shard.run_until([&] { return result || thrown; }));
    if (thrown) std::rethrow_exception(thrown);
    return std::move(*result);
}

struct Rig {
    explicit Rig(uint64_t seed = 1) : shard(seed) {}
    ~Rig() { stop(); }

    FakeDisk& add_disk(std::string wwid = "");
    FakeCable& add_cable(double megabytes_per_second = 1000);
    FakePort& connect(FakeDisk& disk, FakeCable& cable);

    // As management does: adds what it remembers, scans, and adds what is new.
    void start();
    void detect();
    void stop();
    Mdisk& take(uint64_t serial, MdiskMode mode = MdiskMode::managed);
    std::string state_of(const FakePort& port);
    bool reaches(const FakePort& port, const std::string& state, Nanos limit = 10 * second);

    template <class T>
    T run(Task<T> task) {
        return run_on(shard, std::move(task));
    }

    TestShard shard;
    Timeouts timeouts;
    std::deque<FakeDisk> disks;
    std::deque<FakeCable> cables;
    std::deque<FakePort> ports;
    FakeAdapter adapter{shard, shard.dice, ports, timeouts};
    std::map<uint64_t, MdiskRecord> records;
    std::unique_ptr<Registry> registry;
};

}  // namespace svc::backend::test
