#include "mgmt/help/help.h"

#include <fmt/core.h>

#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

std::string bracketed(std::string_view form, Need need) {
    return need == Need::required ? fmt::format(" {}", form) : fmt::format(" [{}]", form);
}

std::string option_help(const std::vector<Option>& options) {
    std::string text;
    for (const Option& option : options)
        text += fmt::format("  {:<30} {}", option_form(option), wrapped(option.help, 33));
    return text;
}

std::string overview() {
    std::string text = fmt::format(
        "Usage: {}\n\nThe socket is STATE_DIR/control.sock, by default in /var/lib/svcnode; SVCCTL_SOCKET "
        "can name it too.\n"
        "An object is a name or an id. For a command's options, run: svcctl help COMMAND\n",
        svcctl_usage);
    for (const Subject& subject : command_table()) {
        text += fmt::format("\n{}\n", subject.title);
        for (const Command& command : subject.commands)
            text +=
                fmt::format("  {:<24} {}\n", command.name, command.help.substr(0, command.help.find('.')));
    }
    return text;
}

std::string command_help(const Command& command) {
    return fmt::format("Usage: svcctl {}\n{}\n{}{}{}", wrapped(usage_line(command), 14),
                       wrapped(command.help, 0), option_help(command.options),
                       command.is_listing() ? option_help(listing_options()) : "",
                       option_help(common_options()));
}

}  // namespace

std::string option_form(const Option& option) {
    return fmt::format("-{}{}{}", option.name, option.value.empty() ? "" : " ", option.value);
}

std::string wrapped(std::string_view text, size_t indent) {
    constexpr size_t width = 100;
    std::string lines;
    size_t column = indent;
    for (const std::string& word : split(text, " ")) {
        if (column > indent) {
            const bool fits = column + 1 + word.size() <= width;
            lines += fits ? " " : "\n" + std::string(indent, ' ');
            column = fits ? column + 1 : indent;
        }
        lines += word;
        column += word.size();
    }
    return lines + "\n";
}

std::string usage_line(const Command& command) {
    std::string line(command.name);
    for (const Option& option : command.options) line += bracketed(option_form(option), option.need);
    if (!command.operand.name.empty()) line += bracketed(command.operand.name, command.operand.need);
    return line;
}

std::optional<std::string> help_for(const std::vector<std::string>& words) {
    std::vector<std::string> rest;
    rest.reserve(words.size());
    for (const std::string& word : words) rest.push_back(lower_case(trimmed(word)));
    if (!rest.empty() && is_svc_prefix(rest[0])) rest.erase(rest.begin());
    const bool led_by_help = !rest.empty() && rest[0] == "help";
    if (led_by_help) rest.erase(rest.begin());
    const size_t flags = std::erase_if(rest, [](const std::string& word) {
        return word == "-h" || word == "-?" || word == "-help" || word == "--help";
    });
    if (!led_by_help && flags == 0) return std::nullopt;
    return rest.empty() ? overview() : command_help(find_command(rest[0]));
}

}  // namespace svc::mgmt
