// The node's process: its command line, its signals and its exit.
#include <getopt.h>
#include <sys/prctl.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <optional>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/command.h"
#include "mgmt/help/reference.h"
#include "mgmt/metrics/endpoint.h"
#include "mgmt/node.h"
#include "mgmt/rescue/disk_check.h"
#include "mgmt/rescue/rebirth.h"
#include "mgmt/rest/service.h"

namespace svc::mgmt {
namespace {

constexpr const char* usage = R"(Usage: svcnode --config FILE [--check | --check-disks]

Runs a storage node in the foreground, and logs to standard error. Manage it with svcctl.

  --config FILE      the configuration; the least is one line: state_dir = "/var/lib/svcnode"
  --check            read FILE, print what it says, and exit
  --check-disks      verify the disks' labels, configuration copies and maps, and exit
  --reference PAGE   print a generated file: commands, state-machines, svcctl.1, svcnode.8,
                     bash-completion or multipath.conf
  --version, --help

SIGTERM and SIGINT hand the vdisks to the partner, drain the cache and exit. SIGPWR, or a second of
those, saves the cache in state_dir and exits.
)";

struct CommandLine {
    std::string config;
    bool check = false;
    bool check_disks = false;
    std::string text;  // To print instead of running.
};

// `typed` is the word at which getopt gave up.
[[noreturn]] void refuse_option(std::string_view typed, std::span<const option> options) {
    std::vector<std::string> names;
    for (const option& each : options)
        if (each.name != nullptr) names.push_back(fmt::format("--{}", each.name));
    const std::string advice = suggestion(typed.substr(0, typed.find('=')), names);
    throw Error("there is no option {}{}", typed, advice.empty() ? "; see svcnode --help" : advice);
}

CommandLine parse_command_line(int count, char** words) {
    constexpr auto options = std::to_array<option>({{"config", required_argument, nullptr, 'c'},
                                                    {"check", no_argument, nullptr, 'k'},
                                                    {"check-disks", no_argument, nullptr, 'd'},
                                                    {"reference", required_argument, nullptr, 'r'},
                                                    {"version", no_argument, nullptr, 'v'},
                                                    {"help", no_argument, nullptr, 'h'},
                                                    {}});
    // A script with Windows line endings leaves this on the last word.
    if (std::string_view last = words[count - 1]; last.ends_with('\r'))
        words[count - 1][last.size() - 1] = '\0';
    CommandLine line;
    for (int letter = 0; (letter = getopt_long_only(count, words, ":c:h", options.data(), nullptr)) != -1;) {
        switch (letter) {
            case 'c': line.config = optarg; break;
            case 'k': line.check = true; break;
            case 'd': line.check_disks = true; break;
            case 'r': line.text = reference_file(optarg, usage); break;
            case 'v': line.text = "svcnode " SVC_VERSION "\n"; break;
            case 'h': line.text = usage; break;
            case ':': throw Error("{} needs a value; see svcnode --help", words[optind - 1]);
            default: refuse_option(words[optind - 1], options);
        }
    }
    if (optind < count) throw Error("\"{}\" is one word too many; run svcnode --config FILE", words[optind]);
    if (line.config.empty() && line.text.empty()) throw Error("give --config FILE; see svcnode --help");
    return line;
}

// Threads inherit the mask, so this comes before the first. A restart keeps it, and with it what is pending.
sigset_t take_signals() {
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGTERM, SIGINT, SIGPWR, SIGHUP, SIGRTMIN}) sigaddset(&signals, number);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return signals;
}

// The node lives its life on a thread of its own, where any step may take long. The main thread only waits
// for signals, so that it can always save the cache at once.
class Supervisor {
public:
    Supervisor(const Settings& settings, char** words)
        : settings_(settings),
          words_(words),
          node_(settings, {.stop = [this](const std::string& failure) { stop(failure); },
                           .restart = [this] { report(Outcome::deposed); }}) {}

    int run() {
        std::thread life([this] { live(); });
        const bool drained = wait_for_end();
        halting_ = true;
        try {
            node_.halt(drained);
        } catch (const Error& error) {
            stop(error.what());
        }
        if (!signalled_ && failures().empty() && rescue::is_recovery_staged(settings_)) restart();
        const std::string failure = failures();
        failure.empty() ? log::info("stopped") : log::error("{}", failure);
        const int status = failure.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
        if (drained) life.join();
        if (drained && !settings_.clustered()) return status;
        node_.flush_events();
        log_writer_.reset();
        std::_Exit(status);  // Requests may still be in flight, so nothing may be destroyed.
    }

private:
    enum class Outcome : uint8_t { unknown, drained, dirty, deposed };
    static constexpr std::chrono::seconds command_grace{5};

    void live() {
        std::optional<ControlServer> control;
        std::optional<rest::Service> https;
        std::optional<MetricsEndpoint> metrics;
        try {
            node_.start();
            if (settings_.rest) https.emplace(node_, settings_);
            if (settings_.metrics) metrics.emplace(node_, settings_);
            control.emplace(node_.control_socket(), [this](const auto& words, const Caller& caller) {
                return node_.execute(words, caller);
            });
            ready_ = true;
            log::info("{} is ready; svcctl reaches it at {}", settings_.name, node_.control_socket());
            sd_notify(0, "READY=1\nSTATUS=Ready");
            std::unique_lock lock(mutex_);
            stop_asked_.wait(lock, [this] { return stopping_.load(); });
            log::info("stopping; draining the cache");
            sd_notify(0, "STATUS=Draining the cache");
        } catch (const Error& error) {
            stop(halting_ ? "" : error.what());  // A start that the halt cuts short has not failed.
        }
        node_.leave_group();
        // A command may be waiting for a lease that will never come, and must not keep the cache from being
        // saved.
        if (settings_.clustered())
            std::thread([this] {
                std::this_thread::sleep_for(command_grace);
                report(Outcome::dirty);
            }).detach();
        metrics.reset();
        https.reset();
        control.reset();
        report(node_.quiesce() ? Outcome::drained : Outcome::dirty);
    }

    void stop(const std::string& failure) {
        const std::lock_guard lock(mutex_);
        if (!failure.empty()) failure_ += (failure_.empty() ? "" : "; and ") + failure;
        stopping_ = true;
        stop_asked_.notify_one();
    }

    std::string failures() {
        const std::lock_guard lock(mutex_);
        return failure_;
    }

    void report(Outcome outcome) {
        outcome_ = outcome;
        pthread_kill(main_thread_, SIGRTMIN);
    }

    // True if the cache was drained.
    bool wait_for_end() {
        while (true) {
            // One that is deposed again and again must not spin.
            const bool may_restart = std::chrono::steady_clock::now() - started_ > std::chrono::seconds(1);
            const Outcome outcome = outcome_;
            if (outcome == Outcome::deposed && may_restart && !stopping_) restart();
            if (outcome != Outcome::unknown && stopping_) return outcome == Outcome::drained;
            constexpr timespec soon{.tv_nsec = 50'000'000};
            const int number =
                sigtimedwait(&signals_, nullptr, outcome == Outcome::deposed ? &soon : nullptr);
            if (number == SIGHUP)
                log::info("ignoring SIGHUP; restart the node to read its configuration file again");
            if (number != SIGPWR && number != SIGTERM && number != SIGINT) continue;
            if (std::exchange(signalled_, true) || number == SIGPWR) {
                log::info("{}; saving the cache",
                          number == SIGPWR ? "power is failing" : "told again to stop");
                return false;
            }
            if (settings_.clustered() && !ready_)
                return false;  // It may be waiting for etcd, and serves nothing.
            stop("");
        }
    }

    // To the next run this is a crash. The cache's file stays locked until the kernel has ended our reads.
    void restart() {
        node_.flush_events();
        log_writer_.reset();
        close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);  // Libraries have opened some.
        execv("/proc/self/exe", words_);
        const int cause = errno;
        log_writer_.emplace();
        stop(fmt::format("cannot restart: {}", errno_text(cause)));
    }

    const Settings& settings_;
    char** const words_;
    const sigset_t signals_ = take_signals();
    const pthread_t main_thread_ = pthread_self();
    const std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
    std::optional<log::Writer> log_writer_{std::in_place};

    std::mutex mutex_;
    std::condition_variable stop_asked_;
    std::atomic<bool> ready_ = false;
    std::atomic<bool> stopping_ = false;
    std::atomic<bool> halting_ = false;
    bool signalled_ = false;
    std::string failure_;
    std::atomic<Outcome> outcome_ = Outcome::unknown;
    Node node_;
};

int serve(const Settings& settings, char** words) {
    prctl(PR_SET_NAME, basename(words[0]));  // After a restart it would be "exe".
    return Supervisor(settings, words).run();
}

}  // namespace
}  // namespace svc::mgmt

int main(int count, char** words) {
    using namespace svc::mgmt;
    try {
        const CommandLine line = parse_command_line(count, words);
        if (line.text.empty() && line.check_disks)
            return rescue::check_disks(read_settings(line.config)) ? EXIT_SUCCESS : EXIT_FAILURE;
        if (line.text.empty() && !line.check) return serve(read_settings(line.config), words);
        fmt::print("{}", line.text.empty() ? settings_summary(read_settings(line.config)) : line.text);
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "svcnode: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
