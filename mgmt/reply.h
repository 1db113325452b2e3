// What a command answers, before it is rendered as text or JSON.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace svc::mgmt {

struct Field {
    std::string_view name;
    std::string value;
    std::optional<uint64_t> bytes;  // Of a capacity, for -bytes and for filters.
};

struct Row {
    Row& add(std::string_view name, std::string_view value);
    Row& add(std::string_view name, uint64_t value);
    Row& add_capacity(std::string_view name, uint64_t bytes, int decimals = 2);
    const Field* find(std::string_view name) const;

    std::vector<Field> fields;
    // A repeated group in a detailed view, such as a host's ports.
    std::string_view group_name;
    std::vector<Row> group;
};

inline std::string_view yes_no(bool value) { return value ? "yes" : "no"; }
inline std::string_view on_off(bool value) { return value ? "on" : "off"; }

struct Reply {
    enum class Shape : uint8_t {
        nothing,
        list,     // The concise view: rows with the same fields.
        details,  // Of one object: its row, and for a vdisk those of its copies.
        message,  // One row, whose field `message` is all of the text.
    };

    static Reply list(std::vector<Row> rows) { return {Shape::list, std::move(rows)}; }
    static Reply details(std::vector<Row> rows) { return {Shape::details, std::move(rows)}; }
    static Reply message(std::string_view text);
    static Reply created(std::string_view kind, uint32_t id);

    // Names work that -wait is to follow; see commands/progress.h. It may be called more than once.
    Reply& following(std::string_view type, uint64_t serial);

    Shape shape = Shape::nothing;
    std::vector<Row> rows;
    size_t last_rows = SIZE_MAX;  // How many to keep of those that pass -filtervalue.
    std::vector<std::string> work;
};

std::string work_name(std::string_view type, uint64_t serial);

struct Format {
    bool json = false;
    bool headings = true;
    bool bytes = false;
    std::optional<std::string> delimiter;
};

std::string render(const Reply& reply, const Format& format);

// Keeps the rows that meet every condition of "key=value:key>value". Throws Refusal.
void filter_rows(std::vector<Row>& rows, std::string_view conditions);

}  // namespace svc::mgmt
