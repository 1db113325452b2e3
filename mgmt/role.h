// Who runs a command, and what they may do.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace svc::mgmt {

// What a user's group has, and the least that a command needs. The numbers are stored.
enum class Role : uint8_t {
    monitor,
    copy_operator,
    service,
    administrator,
    security_admin,
    // No group has these two.
    any_user,  // For a command that changes only its caller's own account.
    local,     // Whoever can open the control socket, and so may run any command.
};

bool permits(Role held, Role needed);
// As SVC spells it.
std::string_view role_name(Role role);

struct Caller {
    Role role = Role::local;
    uint64_t user = 0;        // A User's serial, unless the caller is local.
    std::string name;         // Of that user, or of the Unix account.
    std::string address;      // Empty if the caller is local.
    uint64_t generation = 0;  // That user's, at the login.
};

}  // namespace svc::mgmt
