#include <algorithm>
#include <array>
#include <cctype>

#include "mgmt/command.h"
#include "mgmt/options.h"
#include "mgmt/refusal.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

std::vector<const Option*> options_of(const Command& command) {
    std::vector<const Option*> options;
    for (const Option& option : command.options) options.push_back(&option);
    for (const Option& option : common_options()) options.push_back(&option);
    if (command.is_listing())
        for (const Option& option : listing_options()) options.push_back(&option);
    return options;
}

// Word processors and PDFs put these in place of '-', quotes and spaces, and few fonts show the difference.
// The word is not repeated, as it may have run together with a secret.
void refuse_typography(std::string_view word, ptrdiff_t place) {
    constexpr auto lookalikes = std::to_array<std::pair<std::string_view, std::string_view>>({
        {"\u2010", "typographic dash"},
        {"\u2011", "typographic dash"},
        {"\u2013", "typographic dash"},
        {"\u2014", "typographic dash"},
        {"\u2212", "typographic dash"},
        {"\u2018", "curly quote"},
        {"\u201c", "curly quote"},
        {"\u00a0", "no-break space"},
        {"\u200b", "zero-width space"},
        {"\ufeff", "byte-order mark"},
    });
    if (word.find('/') != std::string_view::npos) return;  // A file's name may hold anything.
    for (const auto& [letter, name] : lookalikes)
        if (word.find(letter) != std::string_view::npos)
            throw Refusal(Code::unknown_option,
                          "Word {} has a {}, as text from a document may; type it again", place + 1, name);
}

[[noreturn]] void refuse_leading_option(std::string_view word) {
    const std::string_view name = word.substr(0, word.find('='));
    const std::string advice = suggestion(name, {"--socket", "--version", "--help"});
    throw Refusal(Code::unknown_command, "There is no command {}{}", name,
                  advice.empty() ? "; the command comes first, and its options after it" : advice);
}

// As the last word of "-size 1 GiB".
bool is_unit_of(const Option& option, const std::string& value, const std::string& word) {
    return option.value.ends_with("SIZE") && parse_unit(word) && parse_size(value + " " + word);
}

[[noreturn]] void refuse_unknown_option(const Command& command, std::string_view word) {
    // The nearest word to -rsize is -size, which means something else.
    if (lower_case(trimmed(word)) == "-rsize")
        throw Refusal(Code::unknown_option, "{0} has no option -rsize; see svcctl help {0}", command.name);
    std::vector<std::string> names;
    for (const Option* option : options_of(command)) names.push_back(fmt::format("-{}", option->name));
    // What follows '=' may be a secret.
    const std::string_view name = word.substr(0, word.find('='));
    std::string advice =
        match_option(command, name) ? "=; put a space before the value" : suggestion(name, names);
    if (advice.empty()) advice = fmt::format("; see svcctl help {}", command.name);
    throw Refusal(Code::unknown_option, "{} has no option {}{}", command.name, name, advice);
}

// Letters and the rest would be mistaken for part of a field's name, or of an escape.
std::string checked_delimiter(std::string_view typed) {
    if (typed.ends_with('\r')) typed.remove_suffix(1);
    if (typed == "\\t" || typed == "\t") return "\t";
    const auto letter = static_cast<unsigned char>(typed.size() == 1 ? typed[0] : 0);
    if ((std::ispunct(letter) == 0 && letter != ' ') || typed.find_first_of("_#\\") == 0)
        throw Refusal(Code::invalid_value,
                      R"(-delim takes a space, a tab or one punctuation mark other than _ # \, not "{}")",
                      typed);
    return std::string(typed);
}

std::string checked_value(const Option& option, const std::string& typed) {
    if (option.is_secret()) return typed;
    if (option.name == "delim") return checked_delimiter(typed);
    // A value's name is in capitals, so "on|off" lists every choice and "N|auto" does not.
    if (lower_case(option.value) != option.value) return std::string(trimmed(typed));
    const std::vector<std::string> choices = split(option.value, "|");
    std::string choice = lower_case(trimmed(typed));
    if (std::find(choices.begin(), choices.end(), choice) == choices.end())
        throw Refusal(Code::invalid_value, "-{} takes {}, not \"{}\"", option.name, joined(choices, " or "),
                      typed);
    return choice;
}

}  // namespace

const Option* match_option(const Command& command, std::string_view word) {
    if (!word.starts_with('-')) return nullptr;
    const std::string name = lower_case(trimmed(word.substr(word.starts_with("--") ? 2 : 1)));
    for (const Option* option : options_of(command))
        if (option->name == name) return option;
    return nullptr;
}

bool is_svc_prefix(std::string_view word) {
    const std::string lower = lower_case(word);
    return lower == "svcinfo" || lower == "svctask";
}

Arguments::Arguments(const std::vector<std::string>& words) {
    auto word = words.begin();
    if (word != words.end() && is_svc_prefix(*word)) ++word;
    if (word == words.end()) throw Refusal(Code::unknown_command, "No command was given; see svcctl help");
    refuse_typography(*word, word - words.begin());
    if (word->starts_with('-')) refuse_leading_option(*word);
    command_ = &find_command(*word);
    std::vector<std::string> operands;
    std::vector<std::pair<size_t, std::string>> units;  // Each with the place of its size in `given_`.
    while (++word != words.end()) {
        if (const Option* option = match_option(*command_, *word)) {
            const bool has_value = !option->value.empty() && word + 1 != words.end() &&
                                   match_option(*command_, word[1]) == nullptr;
            take_option(*option, has_value ? &*++word : nullptr);
            if (has_value && word + 1 != words.end() && is_unit_of(*option, *word, word[1]))
                units.emplace_back(given_.size() - 1, *++word);
            continue;
        }
        refuse_typography(*word, word - words.begin());
        if (word->starts_with('-')) refuse_unknown_option(*command_, *word);
        // What a script with Windows line endings makes of a trailing space.
        if (*word != "\r") operands.push_back(*word);
    }
    // A vdisk may be called g.
    if (!command_->operand.name.empty() && operands.empty() && !units.empty()) {
        operands.push_back(units.back().second);
        units.pop_back();
    }
    for (const auto& [place, unit] : units) given_[place].value += fmt::format(" {}", trimmed(unit));
    for (const std::string& operand : operands) take_operand(operand);
    check_complete();
}

void Arguments::take_option(const Option& option, const std::string* value) {
    if (has(option.name)) throw Refusal(Code::conflicting_options, "-{} is given twice", option.name);
    if (!option.value.empty() && value == nullptr)
        throw Refusal(Code::option_missing, "-{0} needs a value, as in -{0} {1}", option.name, option.value);
    given_.push_back({option.name, value != nullptr ? checked_value(option, *value) : ""});
}

void Arguments::take_operand(const std::string& word) {
    if (!command_->operand.name.empty() && !operand_) {
        operand_ = trimmed(word);
        return;
    }
    for (const Option& option : command_->options)
        if (option.is_secret() && has(option.name))
            throw Refusal(Code::unknown_option, "There is a word too many; quote a secret that has spaces");
    throw Refusal(Code::unknown_option, "\"{}\" is one word too many; the form is {}", trimmed(word),
                  usage_line(*command_));
}

void Arguments::check_complete() const {
    for (const Option& option : command_->options)
        if (option.need == Need::required) text(option.name);
    const Operand& operand = command_->operand;
    if (!operand.name.empty() && operand.need == Need::required && !operand_)
        throw Refusal(Code::object_missing, "{} is missing; the form is {}", operand.name,
                      usage_line(*command_));
}

Format Arguments::format() const {
    return {.json = has("json"),
            .headings = !has("nohdr"),
            .bytes = has("bytes"),
            .delimiter = has("delim") ? std::optional(text("delim")) : std::nullopt};
}

const std::string* Arguments::find(std::string_view option) const {
    for (const Given& given : given_)
        if (given.option == option) return &given.value;
    return nullptr;
}

const std::string& Arguments::text(std::string_view option) const {
    if (const std::string* value = find(option)) return *value;
    throw Refusal(Code::option_missing, "-{} is missing; the form is {}", option, usage_line(*command_));
}

std::string Arguments::text_or(std::string_view option, std::string_view otherwise) const {
    return has(option) ? text(option) : std::string(otherwise);
}

uint64_t Arguments::number(std::string_view option, uint64_t least, uint64_t most) const {
    const auto value = parse_number(text(option));
    if (value && *value >= least && *value <= most) return *value;
    const bool has_unit = !value && parse_size(text(option));
    throw Refusal(Code::invalid_value, "-{} takes a whole number from {} to {}, not \"{}\"{}", option, least,
                  most, text(option),
                  has_unit ? fmt::format("; svcctl help {} says what it counts", command_->name) : "");
}

std::vector<std::string> Arguments::list(std::string_view option) const {
    if (!has(option)) return {};
    std::vector<std::string> items = split(text(option), ":,");
    if (items.empty()) throw Refusal(Code::invalid_value, "-{} is empty", option);
    return items;
}

uint64_t Arguments::unit() const {
    if (const auto bytes = parse_unit(text_or("unit", "mb"))) return *bytes;
    throw Refusal(Code::invalid_value, "-unit takes b, kb, mb, gb, tb or pb, not \"{}\"", text("unit"));
}

uint64_t Arguments::size(std::string_view option) const {
    const std::string& size = text(option);
    const auto bytes = parse_size(size, unit());
    if (!bytes || *bytes == 0)
        throw Refusal(
            Code::invalid_value,
            "-{} takes a number above 0, such as 256 or 1.5gb, that comes to whole bytes and to less "
            "than 16384pb, not \"{}\"",
            option, size);
    const size_t suffix = size.find_first_not_of("0123456789. ");
    const auto own_unit = suffix == std::string::npos ? std::nullopt : parse_unit(size.substr(suffix));
    if (has("unit") && own_unit && own_unit != unit())
        throw Refusal(Code::conflicting_options, "-{} {} and -unit {} disagree; give one unit", option, size,
                      text("unit"));
    return *bytes;
}

void Arguments::refuse_together(std::string_view one, std::string_view other) const {
    if (has(one) && has(other))
        throw Refusal(Code::conflicting_options, "-{} and -{} cannot be given together", one, other);
}

void Arguments::require_some_option() const {
    for (const Option& option : command_->options)
        if (has(option.name)) return;
    throw Refusal(Code::option_missing, "Nothing to change was given; the form is {}", usage_line(*command_));
}

}  // namespace svc::mgmt
