// The key=value text of logins and text requests (RFC 7143, section 6.1).
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace svc::iscsi {

// The most text in one request, however many PDUs carry it.
inline constexpr size_t max_text_bytes = 16384;

// Views into the text that was parsed.
struct TextKeys {
    struct Pair {
        std::string_view key;
        std::string_view value;
    };

    // Nothing if some entry is not key=value.
    static std::optional<TextKeys> parse(std::string_view text);
    std::optional<std::string_view> find(std::string_view key) const;

    std::vector<Pair> pairs;
};

void append_key(std::string& text, std::string_view key, std::string_view value);

// Without empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);
bool list_has(std::string_view list, std::string_view value);
std::string lower_case(std::string_view text);

// Decimal, or hex after 0x.
std::optional<uint32_t> parse_number(std::string_view text);

}  // namespace svc::iscsi
