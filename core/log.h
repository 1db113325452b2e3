// The node's log. Control characters in a message are escaped, so that a peer's text cannot forge a line.
#pragma once

#include <fmt/core.h>

#include <cstdint>

namespace svc::log {

enum class Level : uint8_t { info, warning, error };

void write(Level level, fmt::string_view format, fmt::format_args arguments);

template <class... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    write(Level::info, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    write(Level::warning, format, fmt::make_format_args(arguments...));
}

template <class... Arguments>
void error(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    write(Level::error, format, fmt::make_format_args(arguments...));
}

// While one exists, lines go to standard error from a thread of their own, so that a slow reader cannot
// stall a shard. Without one they are dropped, which keeps tests and fuzzers quiet.
class Writer {
public:
    Writer();
    Writer(const Writer&) = delete;
    Writer& operator=(const Writer&) = delete;
    ~Writer();
};

}  // namespace svc::log
