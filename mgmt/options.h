// Finding an option of a command.
#pragma once

#include "mgmt/command.h"

namespace svc::mgmt {

// `word` is as typed, with its dash. Null if the command takes no such option.
const Option* match_option(const Command& command, std::string_view word);

}  // namespace svc::mgmt
