#include "mgmt/health/verdict.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "mgmt/command.h"
#include "mgmt/control_socket.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr unsigned default_health_seconds = 30;
constexpr size_t most_problems_shown = 50;
constexpr size_t most_hosts_shown = 20;

using ProblemView = std::map<std::string, std::string>;

std::string readable_time(const std::string& stamp) {
    const auto part = [&stamp](size_t place) { return stamp.substr(2 * place, 2); };
    return fmt::format("20{}-{}-{} {}:{}:{}", part(0), part(1), part(2), part(3), part(4), part(5));
}

std::string some_hosts(const std::string& all) {
    std::vector<std::string> names = split(all, ",");
    if (const size_t count = names.size(); count > most_hosts_shown) {
        names.resize(most_hosts_shown);
        names.push_back(fmt::format("and {} more", count - most_hosts_shown));
    }
    return names.empty() ? "none" : joined(names, ", ");
}

std::string problem_text(const ProblemView& problem) {
    return fmt::format(
        "\n{}: {} {}, event {}\n"
        "  what          {}\n  since         {}\n  hosts         {}\n"
        "  data at risk  {}\n  next          {}\n",
        problem.at("severity"), problem.at("object_type"), problem.at("object_name"), problem.at("event_id"),
        on_one_line(problem.at("description")), readable_time(problem.at("since")),
        some_hosts(problem.at("hosts")), problem.at("data_at_risk"), problem.at("remedy"));
}

}  // namespace

bool asks_for_health(const std::vector<std::string>& words) {
    const auto name = std::ranges::find_if_not(words, is_svc_prefix);
    return name != words.end() && lower_case(trimmed(*name)) == "health";
}

HealthVerdict health_verdict(const std::string& json) {
    const auto problems = nlohmann::json::parse(json).get<std::vector<ProblemView>>();
    if (problems.empty()) return {HealthVerdict::ok, "OK: nothing is wrong\n"};
    const auto any = [&problems](const char* field, std::string_view value) {
        return std::ranges::any_of(problems,
                                   [&](const ProblemView& each) { return each.at(field) == value; });
    };
    const bool is_critical = any("severity", "critical");
    // A monitor shows only this line, so it names the worst.
    const ProblemView& worst = problems.front();
    std::string text =
        fmt::format("{}: {} {}: {}; {} {}, {}\n", is_critical ? "CRITICAL" : "WARNING",
                    worst.at("object_type"), worst.at("object_name"),
                    worst.at("description").substr(0, worst.at("description").find_first_of(":;")),
                    problems.size(), problems.size() == 1 ? "problem" : "problems",
                    any("data_at_risk", "yes") ? "data is at risk" : "no data at risk");
    for (size_t i = 0; i < std::min(problems.size(), most_problems_shown); ++i)
        text += problem_text(problems[i]);
    if (problems.size() > most_problems_shown)
        text += fmt::format("\nhealth -json lists the other {}.\n", problems.size() - most_problems_shown);
    return {is_critical ? HealthVerdict::critical : HealthVerdict::warning, text};
}

HealthVerdict check_health(const std::string& socket_path, const std::vector<std::string>& words) {
    bool is_json = false;
    try {
        const Arguments arguments(words);
        is_json = arguments.has("json");
        const uint64_t seconds =
            arguments.has("timeout") ? arguments.number("timeout", 1, 3600) : default_health_seconds;
        const Answer answer = ask_node(socket_path, {"health", "-json"}, static_cast<unsigned>(seconds));
        if (answer.refused) throw Error("{}", answer.text);
        HealthVerdict verdict = health_verdict(answer.text);
        if (is_json) verdict.text = answer.text;
        return verdict;
    } catch (const std::exception& error) {
        return {HealthVerdict::unknown, fmt::format("UNKNOWN: {}\n", error.what()), is_json};
    }
}

}  // namespace svc::mgmt
