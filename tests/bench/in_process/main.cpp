// Measures the node's own cost per command, with the wire out of the way. The host, the adapter's copying and
// the node all share each core. It prints one line of JSON for each load.
#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "core/error.h"
#include "tests/bench/in_process/rig.h"
#include "tests/bench/in_process/srp_initiator.h"

namespace svc::bench {
namespace {

constexpr uint64_t cache_bytes = 1 << 30;
constexpr uint64_t working_set_bytes = 128 << 20;
constexpr uint32_t depth = 64;
constexpr Nanos warm_up = 100 * millisecond;

constexpr const char* usage = R"(usage: inprocess one|two|two-crossing SECONDS LOAD...
  one            one shard
  two            two shards, whose hosts each use the vdisk of their own shard
  two-crossing   two shards, whose hosts each use both vdisks
loads, each of random 4 KiB at depth 64 for each host, on 128 MiB in all:
  read           cache hits
  write          with immediate data
  write-fetched  with RDMA READ
  copy-out, copy-in   memcpy alone, on one core, from or to such a working set
)";

using Direction = Workload::Direction;

// In huge pages, as the cache is.
Mapping touched_memory(size_t bytes) {
    Mapping memory(bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    madvise(memory.bytes().data(), bytes, MADV_HUGEPAGE);
    std::memset(memory.bytes().data(), 1, bytes);
    return memory;
}

class RamDisk final : public BlockDevice {
public:
    RamDisk(Shard& shard, uint64_t bytes) : shard_(shard), memory_(touched_memory(bytes)) {}

    void submit(BlockIo& io) override {
        ASSERT(io.operation == Operation::read || io.operation == Operation::write);
        std::byte* const place = &memory_.bytes()[io.sector * sector_bytes];
        io.operation == Operation::read ? io.data.copy_from(place) : io.data.copy_to(place);
        io.complete(shard_.run_queue(), Status::ok);
    }
    uint64_t sectors() const override { return memory_.bytes().size() / sector_bytes; }
    bool online() const override { return true; }

private:
    Shard& shard_;
    Mapping memory_;
};

// Runs `job` on as many threads, each on a CPU of its own.
void in_parallel(uint32_t threads, const std::function<void(uint32_t)>& job) {
    cpu_set_t allowed;
    ASSERT(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    if (CPU_COUNT(&allowed) < static_cast<int>(threads)) throw Error("this needs {} CPUs", threads);
    std::vector<std::jthread> running;
    for (int cpu = 0; running.size() < threads; ++cpu) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        running.emplace_back([&job, cpu, number = static_cast<uint32_t>(running.size())] {
            cpu_set_t own{};
            CPU_SET(cpu, &own);
            ASSERT(sched_setaffinity(0, sizeof own, &own) == 0);
            job(number);
        });
    }
}

double per_second(uint64_t count, Nanos time) {
    return static_cast<double>(count) * second / static_cast<double>(time);
}

double bare_copies(Direction direction, Nanos duration) {
    static const Mapping set = touched_memory(working_set_bytes);
    const Mapping buffers = touched_memory(size_t{depth} * page_bytes);
    // The size is hidden from the compiler, as it is in the stand-in, so that both use the C library's copy.
    const volatile size_t size = page_bytes;
    double rate = 0;
    in_parallel(1, [&](uint32_t) {
        const SystemClock clock;
        Dice dice(0);
        uint64_t copies = 0;
        const Nanos start = clock.now();
        for (; clock.now() - start < duration; copies += depth) {
            for (size_t slot = 0; slot < depth; ++slot) {
                std::byte* const page =
                    &set.bytes()[size_t{dice.below(working_set_bytes / page_bytes)} * page_bytes];
                std::byte* const buffer = &buffers.bytes()[slot * page_bytes];
                direction == Direction::read ? std::memcpy(buffer, page, size)
                                             : std::memcpy(page, buffer, size);
            }
        }
        rate = per_second(copies, clock.now() - start);
    });
    return rate;
}

class Bench {
public:
    Bench(uint32_t shards, bool crossing) : shards_(shards), rig_(clock_, shards, cache_bytes) {
        const uint64_t disk_bytes = working_set_bytes / shards;
        std::vector<uint32_t> all_luns;
        for (uint32_t lun = 0; lun < shards; ++lun) {
            volumes_.push_back(&rig_.add_disk(disks_.emplace_back(rig_.core(0).shard, disk_bytes)));
            all_luns.push_back(lun);
        }
        for (uint32_t i = 0; i < shards; ++i) {
            rig_.add_host({scsi::Protocol::srp, SrpInitiator::name_of(i)});
            const Workload::Shape own{{i}, disk_bytes, page_bytes, depth};
            const Workload::Shape shared{all_luns, disk_bytes, page_bytes, depth, i, shards};
            hosts_.emplace_back(rig_.core(i), i, crossing ? shared : own);
        }
        visit_every_block(Direction::write);
    }

    // Commands a second, on all shards together.
    double measure(Direction direction, bool immediate_data, Nanos duration) {
        if (direction == Direction::read) rig_.drain();  // Or idle destage would start meanwhile.
        for (Host& host : hosts_) host.initiator.immediate_data = immediate_data;
        run_at_random(direction, warm_up);
        const double rate = run_at_random(direction, duration);
        if (direction == Direction::write) visit_every_block(Direction::read);
        for (const cache::Volume* volume : volumes_) ASSERT(volume->read_misses() == 0);
        return rate;
    }

    void stop() { rig_.stop(); }

private:
    struct alignas(128) Host {
        Host(Rig::Core& core, uint32_t number, const Workload::Shape& shape)
            : workload(shape), initiator(core.reactor, core.fabric, number, workload) {}

        Workload workload;
        SrpInitiator initiator;
    };

    // Returns the time from the first shard's start to the last command's end.
    Nanos run(Nanos limit) {
        std::atomic<uint32_t> busy = shards_;
        const Nanos start = clock_.now();
        in_parallel(shards_, [&](uint32_t number) {
            Reactor& reactor = rig_.core(number).reactor;
            Workload& workload = hosts_[number].workload;
            while (!workload.idle()) {
                reactor.turn();
                if (reactor.shard().now() - start >= limit) workload.stop();
            }
            for (--busy; busy > 0;) reactor.turn();
        });
        return clock_.now() - start;
    }

    double run_at_random(Direction direction, Nanos duration) {
        for (Host& host : hosts_) host.workload.visit_at_random(direction);
        const Nanos time = run(duration);
        uint64_t commands = 0;
        for (const Host& host : hosts_) commands += host.workload.completed();
        return per_second(commands, time);
    }

    void visit_every_block(Direction direction) {
        for (Host& host : hosts_) host.workload.visit_every_block(direction);
        run(INT64_MAX);
    }

    uint32_t shards_;
    SystemClock clock_;
    Rig rig_;
    std::deque<RamDisk> disks_;
    std::vector<cache::Volume*> volumes_;
    std::deque<Host> hosts_;
};

int run(const std::vector<std::string_view>& words) {
    const auto is_one_of = [](std::string_view word, std::initializer_list<std::string_view> choices) {
        return std::ranges::find(choices, word) != choices.end();
    };
    const auto is_load = [&](std::string_view word) {
        return is_one_of(word, {"read", "write", "write-fetched", "copy-out", "copy-in"});
    };
    const double seconds = words.size() < 3 ? 0 : std::atof(words[1].data());
    if (!(seconds > 0 && seconds <= 86400) || !is_one_of(words[0], {"one", "two", "two-crossing"}) ||
        !std::all_of(words.begin() + 2, words.end(), is_load)) {
        std::fputs(usage, stderr);
        return 2;
    }
    const auto duration = static_cast<Nanos>(seconds * second);
    Bench bench(words[0] == "one" ? 1 : 2, words[0] == "two-crossing");
    for (const std::string_view load : std::span(words).subspan(2)) {
        const Direction direction =
            is_one_of(load, {"read", "copy-out"}) ? Direction::read : Direction::write;
        const double rate = load.starts_with("copy") ? bare_copies(direction, duration)
                                                     : bench.measure(direction, load == "write", duration);
        fmt::print("{{\"load\": \"{}\", \"per_second\": {:.0f}}}\n", load, rate);
    }
    bench.stop();
    return 0;
}

}  // namespace
}  // namespace svc::bench

int main(int count, char** words) {
    try {
        return svc::bench::run({words + 1, words + count});
    } catch (const svc::Error& error) {
        fmt::print(stderr, "inprocess: {}\n", error.what());
        return 1;
    }
}
