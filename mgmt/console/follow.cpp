// The progress bar of -wait.
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "mgmt/console/console.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr unsigned first_pause_ms = 20;
constexpr unsigned longest_pause_ms = 500;

// All the followed work as one.
struct Headway {
    unsigned percent() const {
        if (ended) return 100;
        return static_cast<unsigned>(std::min<uint64_t>(99, done / std::max<uint64_t>(total / 100, 1)));
    }

    uint64_t done = 0;
    uint64_t total = 0;
    bool ended = true;
    std::string paused;
    std::string failure;
};

// Work that has left the list still counts, with its size in `largest_total`.
Headway sum_up(const std::string& listing, uint64_t& largest_total) {
    Headway standing;
    for (const nlohmann::json& row : nlohmann::json::parse(listing)) {
        const auto field = [&row](const char* name) { return row.at(name).get<std::string>(); };
        standing.done += parse_number(field("done_capacity")).value_or(0);
        standing.total += parse_number(field("total_capacity")).value_or(0);
        const std::string status = field("status");
        const std::string detail = field("detail").empty() ? "" : ": " + field("detail");
        if (status != "done") standing.ended = false;
        if (status == "paused") standing.paused = "paused" + detail;
        if (status == "failed")
            standing.failure =
                fmt::format("The {} of {} failed{}", field("type"), field("object_name"), detail);
    }
    largest_total = std::max(largest_total, standing.total);
    standing.done += largest_total - standing.total;
    standing.total = largest_total;
    return standing;
}

std::string caption(const Headway& standing) {
    std::string text = fmt::format("{:3}%", standing.percent());
    if (standing.total > 0)
        text += fmt::format(" {} of {}", capacity_text(standing.done), capacity_text(standing.total));
    return standing.paused.empty() ? text : text + ", " + standing.paused;
}

// It stays off the last column, where some terminals wrap.
std::string bar(const Headway& standing, unsigned columns) {
    const unsigned width = std::min(40U, columns / 3);
    const std::string filled(width * standing.percent() / 100, '#');
    const std::string line = fmt::format("[{:-<{}}] {}", filled, width, caption(standing));
    return fmt::format("\r{}\x1b[K", line.substr(0, columns - 1));
}

std::string poll(const std::string& work, const Console& console) {
    Answer answer;
    try {
        answer = console.ask({"lsprogress", "-json", "-bytes", "-work", work});
    } catch (const Error& error) {
        answer = {true, error.what()};
    }
    if (answer.refused)
        throw Error("The command took effect, but its work cannot be followed ({}); see lsprogress",
                    trimmed(answer.text));
    return answer.text;
}

void follow_to_end(const std::string& work, const Console& console) {
    uint64_t largest_total = 0;
    std::string last_state;
    for (unsigned pause = first_pause_ms;; pause = std::min(2 * pause, longest_pause_ms)) {
        const Headway standing = sum_up(poll(work, console), largest_total);
        // A log gets a line for each percent, at most.
        const std::string state = fmt::format("{}{}", standing.percent(), standing.paused);
        if (console.columns > 0)
            console.print(bar(standing, console.columns));
        else if (std::exchange(last_state, state) != state)
            console.print(caption(standing) + "\n");
        if (!standing.failure.empty()) throw Error("{}", standing.failure);
        if (standing.ended) return;
        console.pause(pause);
    }
}

}  // namespace

void follow(const std::string& work, const Console& console) {
    const std::shared_ptr<void> end_line(nullptr, [&console](void*) {
        if (console.columns > 0) console.print("\n");
    });
    follow_to_end(work, console);
}

}  // namespace svc::mgmt
