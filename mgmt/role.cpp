#include "mgmt/role.h"

#include <array>

namespace svc::mgmt {

bool permits(Role held, Role needed) {
    if (needed == Role::monitor || needed == Role::any_user || needed == held) return true;
    // Neither a copy operator nor the service role includes the other.
    return held >= Role::administrator && held > needed;
}

std::string_view role_name(Role role) {
    constexpr auto names = std::to_array<std::string_view>(
        {"Monitor", "CopyOperator", "Service", "Administrator", "SecurityAdmin", "any", "local"});
    return names.at(static_cast<size_t>(role));
}

}  // namespace svc::mgmt
