// The command table as help and as reference pages.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/trace.h"
#include "mgmt/command.h"
#include "mgmt/refusal.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr std::string_view svcctl_usage = "svcctl [--socket PATH] COMMAND [-option value]... [object]";

std::string option_form(const Option& option) {
    return fmt::format("-{}{}{}", option.name, option.value.empty() ? "" : " ", option.value);
}

std::string bracketed(std::string_view form, Need need) {
    return need == Need::required ? fmt::format(" {}", form) : fmt::format(" [{}]", form);
}

// Breaks `text` into lines that start at column `indent`; the caller has indented the first.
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

std::string option_table(const std::vector<Option>& options) {
    if (options.empty()) return "";
    std::string text = "\n| Option | Meaning |\n| --- | --- |\n";
    for (const Option& option : options)
        text += fmt::format("| `{}` | {} |\n", joined(split(option_form(option), "|"), "\\|"), option.help);
    return text;
}

std::string role_sentence(const Command& command) {
    if (command.role == Role::monitor) return "Read-only.\n";
    if (command.role == Role::local) return "Only on the control socket.\n";
    return fmt::format("Role: {}.\n", role_name(command.role));
}

std::string code_table() {
    constexpr auto meanings = std::to_array<std::pair<Code, std::string_view>>({
        {Code::object_missing, "The command needs an object."},
        {Code::option_missing, "A required option or value is missing."},
        {Code::unknown_option, "An unknown option, or a word too many."},
        {Code::conflicting_options, "Options that do not go together."},
        {Code::unsuitable_object, "An action names an object that does not exist or does not suit it."},
        {Code::no_such_object, "A listing names an object that does not exist."},
        {Code::invalid_value, "A value is malformed or out of range."},
        {Code::pool_in_use, "The pool or mdisk holds vdisks."},
        {Code::vdisk_in_use, "The vdisk is mapped to a host, or FlashCopy needs it."},
        {Code::not_mapped, "There is no such mapping."},
        {Code::no_space, "The pool lacks the space."},
        {Code::host_has_mappings, "The host has vdisks."},
        {Code::already_mapped, "The host has that vdisk already."},
        {Code::lun_taken, "The LUN is taken."},
        {Code::wrong_state, "The vdisk, mapping or group is not in a state for that."},
        {Code::sizes_differ, "The source and the target differ in size."},
        {Code::in_remote_group, "The relationship goes with its consistency group."},
        {Code::already_replicated, "The vdisk is in a relationship already."},
        {Code::no_direction, "The primary must be named."},
        {Code::wrong_remote_state, "The relationship, its group or its partner is not in a state for that."},
        {Code::failed, "The node or its back end could not do it."},
        {Code::limit_reached, "It would pass a [limit](limits.md)."},
        {Code::already_exists, "The name is taken."},
        {Code::mapped_elsewhere, "Another host has the vdisk, and `-force` was not given."},
        {Code::not_authorized, "The user's [role](rest.md#roles) does not allow it."},
        {Code::same_vdisk, "The source and the target are one vdisk."},
        {Code::no_such_copy, "The vdisk has no such copy."},
        {Code::same_pool, "The vdisk has a copy in that pool already."},
        {Code::extent_sizes_differ, "The pools differ in extent size."},
        {Code::bad_name, "The name is malformed."},
        {Code::bad_port_name, "The iSCSI name or SRP ID is malformed, or a host has it."},
        {Code::unknown_command, "There is no such command."},
    });
    std::string text = "| Code | Meaning |\n| --- | --- |\n";
    for (const auto& [code, meaning] : meanings)
        text += fmt::format("| CMMVC{}E | {} |\n", static_cast<unsigned>(code), meaning);
    return text;
}

std::string generated_notice(std::string_view page) {
    return fmt::format("<!-- Generated by: build/bin/svcnode --reference {0} > docs/{0}.md -->\n", page);
}

}  // namespace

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

std::string command_reference() {
    std::string page = generated_notice("commands");
    page += fmt::format(
        R"md(# Commands

```
{}
```

The socket is `STATE_DIR/control.sock`, named by `--socket` or `SVCCTL_SOCKET`, and by default in `/var/lib/svcnode`.
An object is a name or an id. `svcinfo` or `svctask` may stand before a command. Units are powers of 1024. Letter case matters only in
objects' names and in secrets.

A command happens wholly or not at all, even if the node is killed, and has taken effect for hosts when it
returns. It exits 0, or exits 1 with a [code](#refusals) and the reason on standard error. Listings have the
fields of SAN Volume Controller's; those of features that svcnode lacks are empty, `no` or 0.

Every command takes:
{}
Every `ls` command also takes:
{})md",
        svcctl_usage, option_table(common_options()), option_table(listing_options()));
    for (const Subject& subject : command_table()) {
        page += fmt::format("\n## {}\n", subject.title);
        for (const Command& command : subject.commands)
            page +=
                fmt::format("\n### {}\n\n```\n{}\n```\n\n{}{}{}", command.name, usage_line(command),
                            wrapped(command.help, 0), role_sentence(command), option_table(command.options));
    }
    return page + "\n## Refusals\n\n" + code_table();
}

std::string state_machine_reference() {
    std::vector<const MachineInfo*> machines = all_machines();
    std::sort(machines.begin(), machines.end(),
              [](const MachineInfo* one, const MachineInfo* other) { return one->name < other->name; });
    std::string page = generated_notice("state-machines") +
                       "# State machines\n\nEach diagram is drawn from the table that drives the code. "
                       "`svcctl lstrace` lists a running node's latest transitions.\n";
    for (const MachineInfo* machine : machines)
        page += fmt::format("\n## {}\n\n```mermaid\n{}```\n", machine->name, machine->mermaid_diagram());
    return page;
}

}  // namespace svc::mgmt
