// The files that are generated from the program's own tables, for the manual and for an installation.
#pragma once

#include <string>
#include <string_view>

namespace svc::mgmt {

// What `svcnode --reference NAME` prints; `svcnode_usage` is the text of its --help. Throws Error.
std::string reference_file(std::string_view name, std::string_view svcnode_usage);

// The pages docs/commands.md and docs/state-machines.md.
std::string command_reference();
std::string state_machine_reference();

std::string svcctl_man_page();
std::string svcnode_man_page(std::string_view usage);
std::string bash_completion();

}  // namespace svc::mgmt
