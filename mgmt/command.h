// The one table of commands, from which svcctl, its help and the reference page are all made.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "mgmt/reply.h"
#include "mgmt/role.h"

namespace svc::mgmt {

class Arguments;
class Job;

enum class Need : uint8_t { optional, required };

// A value or an operand that is called one of these names a file on the node. Only a local caller may give
// it.
inline bool names_a_file(std::string_view placeholder) {
    return placeholder == "FILE" || placeholder == "DIRECTORY" || placeholder == "PATH";
}

struct Option {
    // Such a value is taken byte for byte, and never repeated.
    bool is_secret() const { return value == "SECRET"; }

    std::string_view name;   // Without its dash.
    std::string_view value;  // What to call its value, or its choices as "a|b". Empty for a flag.
    std::string_view help;
    Need need = Need::optional;
};

struct Operand {
    std::string_view name;  // Empty if the command takes none.
    Need need = Need::required;
};

// What an administrator's command changes. One that acts on running nodes takes the cluster's lock only if it
// comes to need it. One with none only shows what a monitor must not see.
enum class Effect : uint8_t { configuration, running_nodes, none };

struct Command {
    std::string_view name;
    std::string_view help;  // Its first sentence is the summary.
    Role role = Role::administrator;
    std::vector<Option> options;
    Operand operand;
    Reply (*run)(Job& job, const Arguments& arguments) = nullptr;
    Effect effect = Effect::configuration;

    bool is_read_only() const { return role == Role::monitor || effect == Effect::none; }
    bool changes_configuration() const { return !is_read_only() && effect == Effect::configuration; }
    bool is_listing() const { return name.starts_with("ls") || name.starts_with("cat"); }
};

struct Subject {
    std::string_view title;
    std::vector<Command> commands;
};

const std::vector<Subject>& command_table();
// Throws Refusal, with a suggestion.
const Command& find_command(std::string_view name);

// Beside a command's own: what every command takes, and what every listing takes.
const std::vector<Option>& common_options();
const std::vector<Option>& listing_options();

// "svcinfo" or "svctask", which may stand before a command.
bool is_svc_prefix(std::string_view word);

// A command line that fits its entry in the table. All that parses or reads one throws Refusal.
class Arguments {
public:
    // `words` start with the command's name, or with svcinfo or svctask before it.
    explicit Arguments(const std::vector<std::string>& words);

    const Command& command() const { return *command_; }
    const std::optional<std::string>& operand() const { return operand_; }
    // Of a command that requires its operand.
    const std::string& object() const { return operand_.value(); }
    Format format() const;

    bool has(std::string_view option) const { return find(option) != nullptr; }
    // Refuses if it was not given. Blanks around it are gone, and one of a list of choices is in lower case.
    const std::string& text(std::string_view option) const;
    std::string text_or(std::string_view option, std::string_view otherwise) const;
    uint64_t number(std::string_view option, uint64_t least, uint64_t most) const;
    // Separated by colons or commas; empty if it was not given.
    std::vector<std::string> list(std::string_view option) const;
    // In bytes, from the option and -unit.
    uint64_t size(std::string_view option = "size") const;
    uint64_t unit() const;

    void refuse_together(std::string_view one, std::string_view other) const;
    // For the commands that change an object: refuses a line that gives none of their options.
    void require_some_option() const;

private:
    struct Given {
        std::string_view option;
        std::string value;
    };

    const std::string* find(std::string_view option) const;
    void take_option(const Option& option, const std::string* value);
    void take_operand(const std::string& word);
    void check_complete() const;

    const Command* command_ = nullptr;
    std::vector<Given> given_;
    std::optional<std::string> operand_;
};

// Throws Refusal unless the caller may run that command line.
void authorize(const Caller& caller, const Arguments& arguments);

std::string usage_line(const Command& command);

}  // namespace svc::mgmt
