// Failures of set-up and management are exceptions whose text names the cause and the way out. The I/O path
// never throws: it uses `Status`.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>

namespace svc {

class Error : public std::runtime_error {
public:
    template <class... Arguments>
    explicit Error(fmt::format_string<Arguments...> format, Arguments&&... arguments)
        : std::runtime_error(fmt::vformat(format, fmt::make_format_args(arguments...))) {}
};

// The text for an errno value.
std::string errno_text(int number);

}  // namespace svc
