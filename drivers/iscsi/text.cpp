#include "drivers/iscsi/text.h"

#include <algorithm>
#include <charconv>

namespace svc::iscsi {

std::optional<TextKeys> TextKeys::parse(std::string_view text) {
    constexpr size_t max_key_bytes = 63;
    TextKeys keys;
    for (const std::string_view entry : split(text, '\0')) {
        const size_t equals = entry.find('=');
        if (equals == 0 || equals > max_key_bytes) return std::nullopt;
        keys.pairs.push_back({entry.substr(0, equals), entry.substr(equals + 1)});
    }
    return keys;
}

std::optional<std::string_view> TextKeys::find(std::string_view key) const {
    const auto found = std::ranges::find(pairs, key, &Pair::key);
    if (found == pairs.end()) return std::nullopt;
    return found->value;
}

void append_key(std::string& text, std::string_view key, std::string_view value) {
    text.append(key).append(1, '=').append(value).append(1, '\0');
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
        end = std::min(text.find(separator, start), text.size());
        if (end > start) parts.push_back(text.substr(start, end - start));
    }
    return parts;
}

bool list_has(std::string_view list, std::string_view value) {
    return std::ranges::count(split(list, ','), value) > 0;
}

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower)
        if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    return lower;
}

std::optional<uint32_t> parse_number(std::string_view text) {
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    if (hex) text.remove_prefix(2);
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number, hex ? 16 : 10);
    if (error != std::errc() || end != text.end()) return std::nullopt;
    return number;
}

}  // namespace svc::iscsi
