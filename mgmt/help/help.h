// The command table as svcctl's help, and the pieces of it that the reference pages repeat.
#pragma once

#include "mgmt/command.h"

namespace svc::mgmt {

inline constexpr std::string_view svcctl_usage = "svcctl [--socket PATH] COMMAND [-option value]... [object]";

// The text that `words` ask for, if they ask for help.
std::optional<std::string> help_for(const std::vector<std::string>& words);

// "-size SIZE".
std::string option_form(const Option& option);
// Breaks `text` into lines that start at column `indent`; the caller has indented the first.
std::string wrapped(std::string_view text, size_t indent);

}  // namespace svc::mgmt
