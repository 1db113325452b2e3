#include "mgmt/commands/subjects.h"
#include "mgmt/refusal.h"
#include "mgmt/text.h"

namespace svc::mgmt {

const std::vector<Subject>& command_table() {
    static const std::vector<Subject> table{
        system_commands(),      node_commands(),           mdisk_commands(),        pool_commands(),
        vdisk_commands(),       host_commands(),           host_cluster_commands(), mapping_commands(),
        flashcopy_commands(),   mirror_commands(),         migration_commands(),    partnership_commands(),
        remote_copy_commands(), throttle_commands(),       statistics_commands(),   progress_commands(),
        health_commands(),      diagnosis_commands(),      user_commands(),         security_commands(),
        rescue_commands(),      absent_feature_commands(),
    };
    return table;
}

const Command& find_command(std::string_view name) {
    const std::string wanted = lower_case(trimmed(name));
    std::vector<std::string> names;
    for (const Subject& subject : command_table()) {
        for (const Command& command : subject.commands) {
            if (command.name == wanted) return command;
            names.emplace_back(command.name);
        }
    }
    const std::string advice = suggestion(name, names);
    throw Refusal(Code::unknown_command, "There is no command {}{}", name,
                  advice.empty() ? "; see svcctl help" : advice);
}

void authorize(const Caller& caller, const Arguments& arguments) {
    if (caller.role == Role::local) return;
    const Command& command = arguments.command();
    if (command.role == Role::local)
        throw Refusal(Code::not_authorized, "{} runs only on the node itself; use svcctl there",
                      command.name);
    if (!permits(caller.role, command.role))
        throw Refusal(Code::not_authorized, "{} needs the role {}, and {} has the role {}", command.name,
                      role_name(command.role), caller.name, role_name(caller.role));
    bool has_file = arguments.operand() && names_a_file(command.operand.name);
    for (const Option& option : command.options)
        has_file |= arguments.has(option.name) && names_a_file(option.value);
    if (has_file)
        throw Refusal(Code::not_authorized, "Only svcctl on the node itself may give {} the name of a file",
                      command.name);
}

const std::vector<Option>& common_options() {
    static const std::vector<Option> options{
        {"json", "", "Print JSON: an array for a list, an object for a named one, every value a string."},
    };
    return options;
}

const std::vector<Option>& listing_options() {
    static const std::vector<Option> options{
        {"delim", "CHARACTER",
         "Separate fields with this instead of spaces. In a list, a value's own delimiters and backslashes "
         "become hex escapes, as in `iqn.2026-12.example\\x3ahost`, which bash's `printf %b` undoes."},
        {"nohdr", "", "Leave out the names of the fields."},
        {"bytes", "", "Print capacities in bytes."},
        {"filtervalue", "FIELD=VALUE",
         "List only rows that match. Join conditions with `:`. In a value `*` stands for any text, and `<`, "
         "`<=`, `>` or `>=` may stand for `=`."},
    };
    return options;
}

}  // namespace svc::mgmt
