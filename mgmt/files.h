// Small files, read and written whole. Failures throw Error.
#pragma once

#include <string>
#include <string_view>

namespace svc::mgmt {

// Refuses one over 16 MiB as too large for `purpose`, such as "a certificate".
std::string read_small_file(const std::string& path, std::string_view purpose);
// For its owner only. A crash leaves the old text or the new.
void replace_private_file(const std::string& path, std::string_view text);
// No crash brings it back.
void remove_file(const std::string& path);

}  // namespace svc::mgmt
