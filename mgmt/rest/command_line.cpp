#include "mgmt/rest/command_line.h"

#include <nlohmann/json.hpp>

#include "mgmt/options.h"
#include "mgmt/refusal.h"
#include "mgmt/rest/http.h"
#include "mgmt/text.h"

namespace svc::mgmt::rest {
namespace {

constexpr size_t max_body_options = 128;

using BodyOption = std::pair<std::string, nlohmann::json>;

Response bad_body(std::string_view mistake) {
    return Response::refusal(
        400,
        fmt::format("The body {}; it must be one JSON object of strings, numbers and booleans", mistake));
}

// Parsing ends at the first thing that is nested, and a key that comes twice is kept twice.
std::vector<BodyOption> options_in(const std::string& body) {
    using Step = nlohmann::json::parse_event_t;
    std::vector<BodyOption> options;
    const auto take = [&options](int depth, Step step, nlohmann::json& parsed) {
        if (step == Step::array_start || (step == Step::object_start && depth > 0))
            throw bad_body("has an array or a nested object, where a list is a string with colons");
        if (step == Step::key && options.size() == max_body_options) throw bad_body("has too many keys");
        if (step == Step::key) options.emplace_back(parsed.get<std::string>(), nullptr);
        if (step == Step::value && depth > 0) options.back().second = parsed;
        return true;
    };
    if (trimmed(body).empty()) return options;
    // Without the library's own words, which may quote a secret.
    const nlohmann::json whole = nlohmann::json::parse(body, take, false);
    if (whole.is_discarded()) throw bad_body("is not JSON in UTF-8");
    if (!whole.is_object() && !whole.is_null()) throw bad_body("is a bare value");
    return options;
}

// A flag's value would be taken for the object, and the object for a missing value, so both are refused here.
void add_option(const Command& command, const BodyOption& given, std::vector<std::string>& words) {
    const auto& [key, value] = given;
    if (value.is_null() || value == false) return;
    const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
    const Option* option = match_option(command, "-" + key);
    const bool is_flag = option == nullptr || option->value.empty();
    if (option != nullptr && is_flag && text != "true" && !text.empty())
        throw Refusal(Code::invalid_value, "-{} takes no value; give true, or leave it out", option->name);
    if (!is_flag && value.is_boolean())
        throw Refusal(Code::option_missing, "-{} needs a value, which is {}", option->name, option->value);
    words.push_back("-" + key);
    if (!is_flag) words.push_back(text);
}

}  // namespace

std::vector<std::string> command_line(const Command& command, std::span<const std::string> segments,
                                      const std::string& body) {
    std::vector<std::string> words{std::string(command.name), "-json"};
    // SVC's -gui asks for more fields, which its clients can do without.
    const auto is_implied = [](std::string_view word) { return word == "-json" || word == "-gui"; };
    for (const BodyOption& option : options_in(body))
        if (!is_implied("-" + option.first)) add_option(command, option, words);
    for (const std::string& segment : segments)
        if (!is_implied(segment)) words.push_back(segment);
    for (const std::string& word : words)
        if (word.find('\0') != std::string::npos)
            throw Response::refusal(400, "A value holds a NUL character");
    return words;
}

}  // namespace svc::mgmt::rest
