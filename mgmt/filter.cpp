// -filtervalue.
#include <fnmatch.h>

#include <algorithm>
#include <compare>

#include "mgmt/refusal.h"
#include "mgmt/reply.h"
#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

constexpr std::string_view operators = "<>=";

struct FilterTerm {
    std::string key;
    std::string relation;
    std::string value;
};

// A colon ends a condition only where another follows, since iSCSI names and addresses hold colons too.
std::vector<FilterTerm> parse_conditions(std::string_view text) {
    std::vector<FilterTerm> conditions;
    do {
        const size_t relation = text.find_first_of(operators);
        if (relation == 0 || relation == std::string_view::npos)
            throw Refusal(Code::invalid_value, "-filtervalue needs FIELD=VALUE, not \"{}\"", text);
        const size_t value = relation + (text.substr(relation + 1, 1) == "=" ? 2 : 1);
        const size_t next_relation = text.find_first_of(operators, value);
        const size_t end =
            next_relation == std::string_view::npos ? text.size() : text.rfind(':', next_relation);
        if (end == std::string_view::npos || end < value)
            throw Refusal(
                Code::invalid_value,
                "In \"{}\", put a colon between conditions, or * for a value's own <, > or =", text);
        conditions.push_back({std::string(trimmed(text.substr(0, relation))),
                              std::string(text.substr(relation, value - relation)),
                              std::string(trimmed(text.substr(value, end - value)))});
        text.remove_prefix(std::min(end + 1, text.size()));
    } while (!text.empty());
    return conditions;
}

size_t column_of(const Row& row, const std::string& key) {
    std::vector<std::string> names;
    for (const Field& field : row.fields) {
        if (lower_case(field.name) == lower_case(key)) return names.size();
        names.emplace_back(field.name);
    }
    throw Refusal(Code::invalid_value, "This list has no field {}{}", key, suggestion(key, names));
}

// Only '*' is special: paths and descriptions hold the other characters that fnmatch would read.
bool fits(const std::string& text, std::string_view pattern) {
    std::string escaped;
    for (const char letter : pattern) {
        if (letter == '?' || letter == '[' || letter == '\\') escaped += '\\';
        escaped += letter;
    }
    return fnmatch(escaped.c_str(), text.c_str(), 0) == 0;
}

std::strong_ordering compare(const Field& field, const FilterTerm& condition) {
    if (field.bytes) {
        if (field.value == condition.value) return std::strong_ordering::equal;  // As we rounded it.
        const auto bytes = parse_size(condition.value);
        if (!bytes)
            throw Refusal(Code::invalid_value, "{} is a capacity such as 10gb, not \"{}\"", field.name,
                          condition.value);
        return *field.bytes <=> *bytes;
    }
    const auto have = parse_number(field.value);
    const auto wanted = parse_number(condition.value);
    if (have && wanted) return *have <=> *wanted;
    // Only the names of objects tell letter case apart; identifiers and keywords do not.
    const bool exact = field.name.ends_with("name") && field.name != "iscsi_name";
    const std::string text = exact ? field.value : lower_case(field.value);
    const std::string pattern = exact ? condition.value : lower_case(condition.value);
    return fits(text, pattern) ? std::strong_ordering::equal : text <=> pattern;
}

bool meets(const Field& field, const FilterTerm& condition) {
    const std::strong_ordering order = compare(field, condition);
    if (std::is_eq(order)) return condition.relation.ends_with('=');
    if (field.value.empty()) return false;  // What is unset is neither less nor more.
    return condition.relation.starts_with(std::is_lt(order) ? '<' : '>');
}

}  // namespace

void filter_rows(std::vector<Row>& rows, std::string_view conditions) {
    for (const FilterTerm& condition : parse_conditions(conditions)) {
        if (rows.empty()) return;
        const size_t column = column_of(rows[0], condition.key);
        std::erase_if(rows, [&](const Row& row) { return !meets(row.fields[column], condition); });
    }
}

}  // namespace svc::mgmt
