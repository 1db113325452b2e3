#include "mgmt/commands/subjects.h"
#include "mgmt/refusal.h"
#include "mgmt/text.h"

namespace svc::mgmt {

const std::vector<Subject>& command_table() {
    static const std::vector<Subject> table{
        system_commands(),      node_commands(),     mdisk_commands(),        pool_commands(),
        vdisk_commands(),       host_commands(),     host_cluster_commands(), mapping_commands(),
        flashcopy_commands(),   mirror_commands(),   migration_commands(),    partnership_commands(),
        remote_copy_commands(), throttle_commands(), statistics_commands(),   progress_commands(),
        diagnosis_commands(),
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
