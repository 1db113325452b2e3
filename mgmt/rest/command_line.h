// A REST call as the words that svcctl would send.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "mgmt/command.h"

namespace svc::mgmt::rest {

// `segments` are those after the command's name. Throws a Response if the body is not a flat JSON object, and
// Refusal if a value does not suit its option.
std::vector<std::string> command_line(const Command& command, std::span<const std::string> segments,
                                      const std::string& body);

}  // namespace svc::mgmt::rest
