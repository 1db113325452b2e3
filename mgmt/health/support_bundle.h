// svcctl's side of `supportbundle`. It has only what commands print, and none of the node's files.
#pragma once

#include <string>

namespace svc::mgmt {

class Arguments;

// Returns what to tell the user. Throws Error, and then leaves no file behind.
std::string save_support_bundle(const std::string& socket_path, const Arguments& arguments);

}  // namespace svc::mgmt
