#include "mgmt/reply.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "mgmt/text.h"

namespace svc::mgmt {
namespace {

using Json = nlohmann::ordered_json;

std::string shown(const Field& field, const Format& format) {
    return format.bytes && field.bytes ? std::to_string(*field.bytes) : field.value;
}

// So that a line splits into as many fields as the header, whatever a path or a description holds.
std::string cell_of(const Field& field, const Format& format) {
    std::string value = on_one_line(shown(field, format));
    if (!format.delimiter) return value;
    std::string cell;
    for (const char letter : value) {
        if (letter == format.delimiter->front() || letter == '\\')
            cell += fmt::format("\\x{:02x}", static_cast<int>(letter));
        else
            cell += letter;
    }
    return cell;
}

Json json_of(const Row& row, const Format& format) {
    Json object = Json::object();
    for (const Field& field : row.fields) object[std::string(field.name)] = shown(field, format);
    if (row.group_name.empty()) return object;
    Json& group = object[std::string(row.group_name)] = Json::array();
    for (const Row& member : row.group) group.push_back(json_of(member, format));
    return object;
}

std::string render_json(const Reply& reply, const Format& format) {
    if (reply.shape == Reply::Shape::nothing) return "\"\"\n";
    const auto dump = [&format](const Row& row) {
        return json_of(row, format).dump(-1, ' ', false, Json::error_handler_t::replace);
    };
    if (reply.shape != Reply::Shape::list && reply.rows.size() == 1) return dump(reply.rows[0]) + "\n";
    std::vector<std::string> objects;
    for (const Row& row : reply.rows) objects.push_back(dump(row));
    return "[" + joined(objects, ",\n ") + "]\n";
}

// In UTF-8, a letter's further bytes start with the bits 10.
size_t letters_in(std::string_view text) {
    return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xc0U) != 0x80U; });
}

void pad_columns(std::vector<std::vector<std::string>>& lines) {
    for (size_t column = 0; column + 1 < lines[0].size(); ++column) {
        size_t width = 0;
        for (const auto& line : lines) width = std::max(width, letters_in(line[column]));
        for (auto& line : lines) line[column].append(width - letters_in(line[column]), ' ');
    }
}

std::string render_list(const std::vector<Row>& rows, const Format& format) {
    if (rows.empty()) return "";
    std::vector<std::vector<std::string>> lines;
    if (format.headings) {
        lines.emplace_back();
        for (const Field& field : rows[0].fields) lines.back().emplace_back(field.name);
    }
    for (const Row& row : rows) {
        lines.emplace_back();
        for (const Field& field : row.fields) lines.back().push_back(cell_of(field, format));
    }
    if (!format.delimiter) pad_columns(lines);
    std::string text;
    for (const auto& line : lines) {
        std::string cells = joined(line, format.delimiter.value_or(" "));
        if (!format.delimiter) cells.erase(cells.find_last_not_of(' ') + 1);
        text += cells + "\n";
    }
    return text;
}

std::string render_details(const Row& row, const Format& format) {
    std::string text;
    for (const Field& field : row.fields) {
        if (format.headings) text += std::string(field.name) + format.delimiter.value_or(" ");
        text += on_one_line(shown(field, format)) + "\n";
    }
    for (const Row& member : row.group) text += render_details(member, format);
    return text;
}

}  // namespace

Row& Row::add(std::string_view name, std::string_view value) {
    fields.push_back({name, std::string(value)});
    return *this;
}

Row& Row::add(std::string_view name, uint64_t value) { return add(name, std::to_string(value)); }

Row& Row::add_capacity(std::string_view name, uint64_t bytes, int decimals) {
    fields.push_back({name, capacity_text(bytes, decimals), bytes});
    return *this;
}

const Field* Row::find(std::string_view name) const {
    for (const Field& field : fields)
        if (field.name == name) return &field;
    return nullptr;
}

Reply Reply::message(std::string_view text) { return {Shape::message, {Row().add("message", text)}}; }

Reply Reply::created(std::string_view kind, uint32_t id) {
    const std::string text = fmt::format("{}, id [{}], successfully created", kind, id);
    return {Shape::message, {Row().add("id", id).add("message", text)}};
}

Reply& Reply::following(std::string_view type, uint64_t serial) {
    work.push_back(work_name(type, serial));
    return *this;
}

std::string work_name(std::string_view type, uint64_t serial) { return fmt::format("{}/{}", type, serial); }

std::string render(const Reply& reply, const Format& format) {
    if (format.json) return render_json(reply, format);
    if (reply.shape == Reply::Shape::list) return render_list(reply.rows, format);
    if (reply.shape == Reply::Shape::message) return reply.rows[0].find("message")->value + "\n";
    std::vector<std::string> parts;
    for (const Row& row : reply.rows) parts.push_back(render_details(row, format));
    return joined(parts, "\n");
}

}  // namespace svc::mgmt
