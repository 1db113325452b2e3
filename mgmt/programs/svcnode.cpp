// The node's process: its command line, its signals and its exit.
#include <getopt.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <optional>

#include "core/error.h"
#include "core/log.h"
#include "mgmt/command.h"
#include "mgmt/node.h"

namespace svc::mgmt {
namespace {

constexpr const char* usage = R"(Usage: svcnode --config FILE [--check]

Runs a storage node in the foreground, and logs to standard error. Manage it with svcctl.

  --config FILE      the configuration; the least is one line: state_dir = "/var/lib/svcnode"
  --check            read FILE, print what it says, and exit
  --reference PAGE   print a page of the manual: commands or state-machines
  --version, --help

SIGTERM and SIGINT drain the cache and exit. SIGPWR saves the cache in state_dir and exits.
)";

struct CommandLine {
    std::string config;
    bool check = false;
    std::string text;  // To print instead of running.
};

std::string reference_page(std::string_view page) {
    if (page == "commands") return command_reference();
    if (page == "state-machines") return state_machine_reference();
    throw Error("--reference takes commands or state-machines, not \"{}\"", page);
}

CommandLine parse_command_line(int count, char** words) {
    constexpr auto options = std::to_array<option>({{"config", required_argument, nullptr, 'c'},
                                                    {"check", no_argument, nullptr, 'k'},
                                                    {"reference", required_argument, nullptr, 'r'},
                                                    {"version", no_argument, nullptr, 'v'},
                                                    {"help", no_argument, nullptr, 'h'},
                                                    {}});
    CommandLine line;
    for (int letter = 0; (letter = getopt_long(count, words, "c:h", options.data(), nullptr)) != -1;) {
        switch (letter) {
            case 'c': line.config = optarg; break;
            case 'k': line.check = true; break;
            case 'r': line.text = reference_page(optarg); break;
            case 'v': line.text = "svcnode " SVC_VERSION "\n"; break;
            case 'h': line.text = usage; break;
            default: throw Error("see svcnode --help");
        }
    }
    if (optind < count) throw Error("\"{}\" is one word too many; run svcnode --config FILE", words[optind]);
    if (line.config.empty() && line.text.empty()) throw Error("give --config FILE; see svcnode --help");
    return line;
}

// Threads inherit the mask, so this comes before the first.
sigset_t take_signals() {
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    sigset_t signals;
    sigemptyset(&signals);
    for (const int number : {SIGTERM, SIGINT, SIGPWR, SIGHUP}) sigaddset(&signals, number);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    return signals;
}

// True if the signal says that power is failing.
bool wait_for_stop(const sigset_t& signals) {
    int number = 0;
    while (sigwait(&signals, &number) == 0 && number == SIGHUP)
        log::info("ignoring SIGHUP; restart the node to read its configuration file again");
    return number == SIGPWR;
}

// True if the cache was drained. A drain can take long, and SIGPWR cuts it short.
bool drain(Node& node, std::optional<ControlServer>& control, const sigset_t& signals) {
    enum class Outcome : uint8_t { unknown, drained, dirty };
    static std::atomic<Outcome> outcome = Outcome::unknown;
    std::thread stopper([&node, &control, waiter = pthread_self()] {
        control.reset();
        outcome = node.quiesce() ? Outcome::drained : Outcome::dirty;
        pthread_kill(waiter, SIGINT);
    });
    bool power_failing = false;
    while (outcome == Outcome::unknown && !power_failing) power_failing = wait_for_stop(signals);
    power_failing ? stopper.detach() : stopper.join();
    return !power_failing && outcome == Outcome::drained;
}

int serve(const Settings& settings) {
    const sigset_t signals = take_signals();
    std::optional<log::Writer> log_writer(std::in_place);
    Node node(settings);
    std::optional<ControlServer> control;
    std::string failure;
    bool power_failing = false;
    try {
        node.start();
        control.emplace(node.control_socket(), [&node](const auto& words) { return node.execute(words); });
        log::info("{} is ready; svcctl reaches it at {}", settings.name, node.control_socket());
        power_failing = wait_for_stop(signals);
        log::info("{}",
                  power_failing ? "power is failing; saving the cache" : "stopping; draining the cache");
    } catch (const Error& error) {
        failure = error.what();
    }
    const bool drained = !power_failing && drain(node, control, signals);
    try {
        node.halt(drained);
    } catch (const Error& error) {
        failure += (failure.empty() ? "" : "; and ") + std::string(error.what());
    }
    failure.empty() ? log::info("stopped") : log::error("{}", failure);
    const int status = failure.empty() ? EXIT_SUCCESS : EXIT_FAILURE;
    if (drained) return status;
    log_writer.reset();
    std::_Exit(status);  // Requests are still in flight, so nothing may be destroyed.
}

}  // namespace
}  // namespace svc::mgmt

int main(int count, char** words) {
    using namespace svc::mgmt;
    try {
        const CommandLine line = parse_command_line(count, words);
        if (line.text.empty() && !line.check) return serve(read_settings(line.config));
        fmt::print("{}", line.text.empty() ? settings_summary(read_settings(line.config)) : line.text);
        return EXIT_SUCCESS;
    } catch (const std::exception& error) {
        std::fprintf(stderr, "svcnode: %s\n", error.what());
        return EXIT_FAILURE;
    }
}
