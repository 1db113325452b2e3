#include "mgmt/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <chrono>
#include <ctime>
#include <numeric>
#include <utility>

namespace svc::mgmt {
namespace {

bool is_made_of(std::string_view text, std::string_view punctuation) {
    return std::all_of(text.begin(), text.end(), [punctuation](unsigned char letter) {
        return std::isalnum(letter) != 0 || punctuation.find(static_cast<char>(letter)) != std::string::npos;
    });
}

std::optional<uint64_t> parse_digits(std::string_view text, int base) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value, base);
    if (error != std::errc() || end != text.end()) return std::nullopt;
    return value;
}

// Two neighbours that have changed places count as one edit.
size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    std::vector<size_t> above = row;
    for (size_t i = 0; i < from.size(); ++i) {
        const std::vector<size_t> two_above = std::exchange(above, row);
        row[0] = i + 1;
        for (size_t j = 0; j < to.size(); ++j) {
            row[j + 1] = std::min({above[j + 1] + 1, row[j] + 1, above[j] + (from[i] != to[j] ? 1 : 0)});
            if (i > 0 && j > 0 && from[i] == to[j - 1] && from[i - 1] == to[j])
                row[j + 1] = std::min(row[j + 1], two_above[j - 1] + 1);
        }
    }
    return row.back();
}

// In SVC's words, for those that other products use. It takes lower case.
std::string in_svc_words(std::string word) {
    constexpr auto synonyms = std::to_array<std::pair<std::string_view, std::string_view>>({
        {"pool", "mdiskgrp"},
        {"volume", "vdisk"},
        {"list", "ls"},
        {"show", "ls"},
        {"create", "mk"},
        {"delete", "rm"},
        {"remove", "rm"},
    });
    for (const auto& [theirs, ours] : synonyms)
        if (const size_t at = word.find(theirs); at != std::string::npos)
            word.replace(at, theirs.size(), ours);
    return word;
}

}  // namespace

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    return lower;
}

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    const size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) return {};
    return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::vector<std::string> split(std::string_view text, std::string_view separators) {
    std::vector<std::string> parts;
    while (!text.empty()) {
        const size_t end = std::min(text.find_first_of(separators), text.size());
        if (const std::string_view part = trimmed(text.substr(0, end)); !part.empty())
            parts.emplace_back(part);
        text.remove_prefix(std::min(end + 1, text.size()));
    }
    return parts;
}

std::string joined(const std::vector<std::string>& parts, std::string_view separator) {
    return fmt::format("{}", fmt::join(parts, separator));
}

std::optional<uint64_t> parse_number(std::string_view text) {
    text = trimmed(text);
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    return hexadecimal ? parse_digits(text.substr(2), 16) : parse_digits(text, 10);
}

std::optional<uint64_t> parse_unit(std::string_view text) {
    // Word processors keep a number and its unit together with these.
    for (const std::string_view space : {"\u00a0", "\u202f"})
        if (text.starts_with(space)) text.remove_prefix(space.size());
    const std::string unit = lower_case(trimmed(text));
    if (unit == "b") return 1;
    const size_t power = unit.empty() ? std::string::npos : std::string_view("kmgtp").find(unit[0]);
    if (power == std::string::npos) return std::nullopt;
    const std::string ending = unit.substr(1);
    if (!ending.empty() && ending != "b" && ending != "i" && ending != "ib") return std::nullopt;
    return kib << (10 * power);
}

std::optional<uint64_t> parse_size(std::string_view text, uint64_t bare_unit) {
    text = trimmed(text);
    const bool whole = parse_number(text).has_value();
    const size_t number_end =
        whole ? text.size() : std::min(text.find_first_not_of("0123456789."), text.size());
    const auto unit = number_end == text.size() ? bare_unit : parse_unit(text.substr(number_end));
    std::string digits(text.substr(0, number_end));
    uint64_t divisor = 1;
    if (const size_t point = digits.find('.'); point != std::string::npos) {
        digits.erase(point, 1);
        for (size_t place = point; place < digits.size(); ++place)
            if (__builtin_mul_overflow(divisor, 10, &divisor)) return std::nullopt;
    }
    const auto number = parse_number(digits);
    uint64_t scaled = 0;
    if (!number || !unit || __builtin_mul_overflow(*number, *unit, &scaled) || scaled % divisor != 0)
        return std::nullopt;
    return scaled / divisor;
}

std::string capacity_text(uint64_t bytes, int decimals) {
    // No PB and no bare bytes: not every client reads them.
    const auto in = [&](uint64_t unit, std::string_view suffix) {
        return fmt::format("{:.{}f}{}", static_cast<double>(bytes) / static_cast<double>(unit), decimals,
                           suffix);
    };
    if (bytes >= tib) return in(tib, "TB");
    if (bytes >= gib) return in(gib, "GB");
    return bytes >= mib || bytes == 0 ? in(mib, "MB") : in(kib, "KB");
}

int64_t wall_milliseconds() {
    const auto since = std::chrono::system_clock::now().time_since_epoch();
    return std::chrono::duration_cast<std::chrono::milliseconds>(since).count();
}

std::string timestamp_text(int64_t unix_seconds, const char* pattern) {
    std::tm local{};
    if (localtime_r(&unix_seconds, &local) == nullptr) return "";
    std::array<char, 64> text{};
    return {text.data(), std::strftime(text.data(), text.size(), pattern, &local)};
}

bool is_object_name(std::string_view text) {
    if (text.empty() || text.size() > 64 || text.back() == ' ') return false;
    const bool starts_well = std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '_';
    return starts_well && is_made_of(text, "_-. ");
}

std::optional<std::string> parse_iscsi_name(std::string_view text) {
    constexpr std::string_view pasted_key = "initiatorname=";  // As /etc/iscsi/initiatorname.iscsi has it.
    std::string name = lower_case(trimmed(text));
    if (name.starts_with(pasted_key)) name.erase(0, pasted_key.size());
    const bool has_type = name.starts_with("iqn.") || name.starts_with("eui.") || name.starts_with("naa.");
    if (!has_type || name.size() <= 4 || name.size() > 223 || !is_made_of(name, ".-:_@")) return std::nullopt;
    return name;
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& known) {
    constexpr size_t longest_word = 256;
    const std::string word = lower_case(typed.substr(0, longest_word));
    size_t nearest = std::clamp<size_t>((word.size() + 1) / 3, 1, 3) + 1;
    const std::string translated = in_svc_words(word);
    std::string best;
    std::vector<std::string> longer;
    for (const std::string& candidate : known) {
        const std::string lower = lower_case(candidate);
        size_t distance = edit_distance(word, lower);
        if (translated != word || in_svc_words(lower) == word)
            distance = std::min(distance, edit_distance(translated, in_svc_words(lower)) + 1);
        if (distance < nearest) {
            nearest = distance;
            best = candidate;
        }
        if (word.size() >= 4 && lower.starts_with(word)) longer.push_back(candidate);
    }
    if (best.empty() && longer.size() == 1) best = longer.front();
    return best.empty() ? "" : fmt::format("; did you mean {}?", best);
}

std::string on_one_line(std::string text) {
    std::replace_if(
        text.begin(), text.end(), [](unsigned char letter) { return letter < 0x20 || letter == 0x7f; }, ' ');
    return text;
}

std::string shell_quoted(std::string_view text) {
    if (!text.empty() && is_made_of(text, "_-./:,=@")) return std::string(text);
    std::string quoted = "'";
    for (const char letter : text) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
    return quoted + "'";
}

}  // namespace svc::mgmt
