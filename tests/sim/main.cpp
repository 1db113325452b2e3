// svcsim runs each seed in a child process, and sums up. docs/simulator.md says what it simulates and checks.
#include <getopt.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/mapping.h"
#include "core/trace.h"
#include "tests/sim/scripts.h"
#include "tests/sim/world.h"

namespace svc::sim {
namespace {

constexpr std::string_view usage = R"(usage: tools/sim [OPTION...]
  --seeds N         run N seeds (300)
  --first N         starting with this one (1)
  --seed N          run just this one
  --trace           tell each seed's story
  --jobs N          run N at a time (1)
  --replay N        run every Nth twice, and compare (20; 0 for none)
  --failures N      stop after N failures (10)
  --script NAME     run a script in place of random faults; "all" takes them in turn;
                    "layers" adds thin vdisks, FlashCopy, mirrors and migration to the faults;
                    "remote" runs two systems, with remote copy between them
  --cover HEADING   fail if a count under this heading of the summary is 0
  --commit TEXT     name this commit in failures
)";

constexpr rlimit max_cpu_seconds{20, 21};
constexpr rlimit max_data_bytes{4UL << 30, 4UL << 30};  // Each start of a node reserves 70 MB.
constexpr bool sanitized = SVC_SANITIZED;               // Then it reserves terabytes.
volatile std::sig_atomic_t interrupted = 0;

struct Options {
    uint64_t seeds = 300;
    uint64_t first = 1;
    uint64_t jobs = 1;
    uint64_t replay = 20;
    uint64_t failures = 10;
    bool trace = false;
    std::span<const Script> scripts = sim::scripts().first(1);
    std::string commit = "unknown";
    std::string cover;
};

uint64_t number_in(std::string_view text, uint64_t least) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end() || number < least)
        throw Error("\"{}\" is not a number from {} up\n", text, least);
    return number;
}

std::span<const Script> scripts_named(std::string_view name) {
    if (name == "all") return scripts().subspan(3);
    std::string names;
    for (const Script& script : scripts()) {
        if (script.name == name) return {&script, 1};
        names += fmt::format(" {}", script.name);
    }
    throw Error("there is no script \"{}\"; there are:{}\n", name, names);
}

Options parse(int count, char** words) {
    constexpr auto known = std::to_array<option>({{"seeds", 1, nullptr, 'n'},
                                                  {"first", 1, nullptr, 'f'},
                                                  {"seed", 1, nullptr, 's'},
                                                  {"trace", 0, nullptr, 't'},
                                                  {"jobs", 1, nullptr, 'j'},
                                                  {"replay", 1, nullptr, 'r'},
                                                  {"failures", 1, nullptr, 'x'},
                                                  {"script", 1, nullptr, 'p'},
                                                  {"commit", 1, nullptr, 'c'},
                                                  {"cover", 1, nullptr, 'v'},
                                                  {"help", 0, nullptr, 'h'},
                                                  {}});
    Options options;
    for (int letter = 0; (letter = getopt_long(count, words, "", known.data(), nullptr)) != -1;) {
        switch (letter) {
            case 'n': options.seeds = number_in(optarg, 1); break;
            case 's': options.seeds = 1; [[fallthrough]];
            case 'f': options.first = number_in(optarg, 0); break;
            case 't': options.trace = true; break;
            case 'j': options.jobs = number_in(optarg, 1); break;
            case 'r': options.replay = number_in(optarg, 0); break;
            case 'x': options.failures = number_in(optarg, 1); break;
            case 'p': options.scripts = scripts_named(optarg); break;
            case 'c': options.commit = optarg; break;
            case 'v': options.cover = optarg; break;
            default: throw Error("{}", usage);
        }
    }
    if (optind < count) throw Error("{}", usage);
    if (options.trace) {
        options.jobs = 1;
        options.replay = 0;
    }
    return options;
}

class Runner {
public:
    explicit Runner(const Options& options)
        : options_(options),
          memory_(options.jobs * sizeof(Report), MAP_SHARED | MAP_ANONYMOUS, -1),
          jobs_(options.jobs) {
        if (mkdtemp(folder_.data()) == nullptr)
            throw Error("cannot make {} ({})\n", folder_, errno_text(errno));
    }
    ~Runner() { std::filesystem::remove_all(folder_); }

    bool run() {
        uint64_t started = 0;
        do {
            for (size_t slot = 0; slot < jobs_.size(); ++slot)
                if (jobs_[slot].child == 0 && started < options_.seeds && failed_ < options_.failures &&
                    !interrupted)
                    start(slot, {.seed = options_.first + started++});
        } while (reap());
        summarize();
        return is_covered() && failed_ == 0 && !interrupted;
    }

private:
    struct Job {
        uint64_t seed = 0;
        std::optional<uint64_t> first_hash;  // Set for a replay.
        pid_t child = 0;
    };

    Report& report_of(size_t slot) const { return reinterpret_cast<Report*>(memory_.bytes().data())[slot]; }
    std::string folder_of(size_t slot) const { return fmt::format("{}/{}", folder_, slot); }
    const Script& script_of(uint64_t seed) const { return options_.scripts[seed % options_.scripts.size()]; }

    void start(size_t slot, Job job) {
        report_of(slot) = {};
        std::filesystem::remove_all(folder_of(slot));
        std::filesystem::create_directory(folder_of(slot));
        std::fflush(stdout);
        job.child = fork();
        if (job.child < 0) throw Error("cannot start a process ({}); lower --jobs\n", errno_text(errno));
        jobs_[slot] = job;
        if (job.child > 0) return;

        std::signal(SIGINT, SIG_DFL);
        setrlimit(RLIMIT_CPU, &max_cpu_seconds);
        if (!sanitized) setrlimit(RLIMIT_DATA, &max_data_bytes);
        if (options_.trace) setvbuf(stdout, nullptr, _IOLBF, 0);
        // A replay's heap is laid out differently, so that an order that depends on addresses shows.
        if (job.first_hash) scatter_heap();
        begin_world(job.seed, report_of(slot), options_.trace);
        try {
            script_of(job.seed).run(folder_of(slot));
        } catch (const std::exception& error) {
            fail("exception: {}", error.what());
        }
        report().passed = true;
        std::fflush(stdout);
        _exit(0);
    }

    static void scatter_heap() {
        std::vector<std::vector<char>> blocks;
        for (size_t i = 0; i < 512; ++i) blocks.emplace_back(16 + i * 37 % 2048);
        static std::vector<std::vector<char>> kept;
        for (size_t i = 0; i < blocks.size(); i += 2) kept.push_back(std::move(blocks[i]));
    }

    // False if no child is left.
    bool reap() {
        int status = 0;
        const pid_t child = wait(&status);
        if (child < 0) return errno == EINTR;
        const size_t slot = std::ranges::find(jobs_, child, &Job::child) - jobs_.begin();
        const Job job = std::exchange(jobs_[slot], {});
        const Report& report = report_of(slot);
        if (interrupted) return true;
        if (!job.first_hash) add(report);
        if (!report.passed) {
            tell_of_failure(
                job.seed, WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : report.failure.data(), report);
        } else if (job.first_hash && *job.first_hash != report.hash) {
            tell_of_failure(job.seed, "its replay went another way", report);
        } else if (!job.first_hash && options_.replay != 0 && job.seed % options_.replay == 0) {
            ++replayed_;
            start(slot, {job.seed, report.hash});
        } else {
            ++passed_;
        }
        return true;
    }

    void tell_of_failure(uint64_t seed, const char* why, const Report& report) {
        ++failed_;
        fmt::print("seed {} of script {} FAILED after {:.6f} s, at commit {}: {}\n", seed,
                   script_of(seed).name, static_cast<double>(report.simulated) / second, options_.commit,
                   why);
    }

    void add(const Report& report) {
        simulated_ += report.simulated;
        for (size_t i = 0; i < counts_.size(); ++i) counts_[i] += report.counts[i];
        for (size_t i = 0; i < edges_.size(); ++i) edges_[i] |= report.edges[i];
    }

    bool is_covered() const {
        bool known = options_.cover.empty();
        bool covered = true;
        for (const Counter* counter : Counter::all()) {
            if (counter->group != options_.cover) continue;
            known = true;
            if (counts_[counter->index] > 0) continue;
            fmt::print("in no seed: {}\n", counter->name);
            covered = false;
        }
        if (!known) fmt::print("the summary has no heading \"{}\"\n", options_.cover);
        return known && covered;
    }

    void summarize() const {
        if (options_.seeds > 1) {
            std::vector<const Counter*> counters = Counter::all();
            std::ranges::stable_sort(counters, {},
                                     [](const Counter* each) { return std::string_view(each->group); });
            std::string_view group;
            for (const Counter* counter : counters) {
                if (std::exchange(group, counter->group) != counter->group) fmt::print("{}\n", group);
                fmt::print("{:10}  {}\n", counts_[counter->index], counter->name);
            }
            summarize_edges();
        }
        rusage used{};
        getrusage(RUSAGE_CHILDREN, &used);
        const double cpu = static_cast<double>(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                           static_cast<double>(used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
        fmt::print("{} passed, {} failed; {} replayed; {:.2f} simulated hours in {:.1f} s of CPU\n", passed_,
                   failed_, replayed_, static_cast<double>(simulated_) / second / 3600, cpu);
    }

    void summarize_edges() const {
        fmt::print("edges reached, and those that were not\n");
        auto reached = edges_.begin();
        for (const MachineInfo* machine : all_machines()) {
            const auto count = std::count(reached, reached + machine->edges.size(), true);
            fmt::print("{:>10}  {}\n", fmt::format("{}/{}", count, machine->edges.size()), machine->name);
            for (const MachineInfo::Edge& edge : machine->edges)
                if (!*reached++)
                    fmt::print("{:14}{} -{}-> {}\n", "", machine->states[edge.from],
                               machine->events[edge.event], machine->states[edge.to]);
        }
    }

    const Options options_;
    Mapping memory_;
    std::vector<Job> jobs_;
    std::string folder_ = "/dev/shm/svcsim-XXXXXX";
    uint64_t passed_ = 0;
    uint64_t failed_ = 0;
    uint64_t replayed_ = 0;
    Nanos simulated_ = 0;
    std::array<uint64_t, Report::max_counters> counts_{};
    std::array<bool, Report::max_edges> edges_{};
};

}  // namespace
}  // namespace svc::sim

int main(int count, char** words) {
    // So that the summary is printed, and the folder removed.
    for (const int signal : {SIGINT, SIGTERM, SIGPIPE})
        std::signal(signal, [](int) { svc::sim::interrupted = 1; });
    try {
        return svc::sim::Runner(svc::sim::parse(count, words)).run() ? 0 : 1;
    } catch (const std::exception& error) {
        std::fputs(error.what(), stderr);
        return 2;
    }
}
