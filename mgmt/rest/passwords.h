// Argon2id. A call takes about 0.1 s and 64 MiB, so hold no lock of the node's. They run one at a time, below
// the priority of I/O.
#pragma once

#include <string>

namespace svc::mgmt::rest {

// Throws Refusal for one that is too short, or that an HTTP header could not carry.
void check_password(const std::string& password);
// The same, and for one that is the old one.
void check_password_change(const std::string& old_password, const std::string& password);
// Throws Error.
std::string hash_password(const std::string& password);
// No password matches an empty hash, and finding that out takes as long as with any other.
bool password_matches(const std::string& hash, const std::string& password);

}  // namespace svc::mgmt::rest
