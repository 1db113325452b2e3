// Reading what people type, and writing what shells and people read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace svc::mgmt {

inline constexpr uint64_t kib = 1024;
inline constexpr uint64_t mib = 1024 * kib;
inline constexpr uint64_t gib = 1024 * mib;
inline constexpr uint64_t tib = 1024 * gib;

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
// Trims each part, and leaves out empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);
std::string joined(const std::vector<std::string>& parts, std::string_view separator);

// Decimal, or hexadecimal after "0x".
std::optional<uint64_t> parse_number(std::string_view text);
// "b", and "k", "kb" or "KiB" up to "p": always powers of 1024.
std::optional<uint64_t> parse_unit(std::string_view text);
// "1GiB", "1.5 g", or a bare number of `bare_unit`. Nothing unless it is a whole number of bytes.
std::optional<uint64_t> parse_size(std::string_view text, uint64_t bare_unit = 1);
// "1.00GB", as SVC prints capacities.
std::string capacity_text(uint64_t bytes, int decimals = 2);
// Since 1970.
int64_t wall_milliseconds();
// In local time, by a pattern of strftime's. Empty if the calendar has no such time.
std::string timestamp_text(int64_t unix_seconds, const char* pattern = "%y%m%d%H%M%S");

// Letters, digits, '_', '-', '.' and inner spaces, starting with a letter or '_'.
bool is_object_name(std::string_view text);
inline constexpr std::string_view object_name_rule =
    "a name has 1 to 64 ASCII letters, digits, '_', '-', '.' or inner spaces, and starts with a letter or "
    "'_'";

// In lower case, as hosts are compared.
std::optional<std::string> parse_iscsi_name(std::string_view text);
inline constexpr std::string_view iscsi_name_rule =
    "an iSCSI name starts with iqn., eui. or naa. and has at most 223 letters, digits, '.', '-' or colons";

// "; did you mean X?" if one of `known` is near enough to `typed`, or else nothing.
std::string suggestion(std::string_view typed, const std::vector<std::string>& known);

// Some text is a peer's words, which must not forge a line or steer a terminal.
std::string on_one_line(std::string text);

// One word to a POSIX shell, whatever it holds.
std::string shell_quoted(std::string_view text);

}  // namespace svc::mgmt
