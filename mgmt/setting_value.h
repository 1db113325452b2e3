// A key's value, read as one type or another. Each way of reading throws Error, which goes after the key.
// For settings.cpp alone, as toml++ is slow to compile.
#pragma once

#include <fmt/format.h>
#include <toml++/toml.h>

#include <charconv>
#include <filesystem>
#include <map>

#include "core/error.h"
#include "core/socket_address.h"
#include "drivers/backend/backend.h"
#include "mgmt/text.h"

namespace svc::mgmt::setting {

class Value {
public:
    Value(const toml::node& node, const std::filesystem::path& directory, uint32_t& line)
        : node_(node), directory_(directory), line_(line) {}

    std::string text() const {
        if (!node_.is_string()) throw Error("must be text in quotes");
        std::string text(trimmed(node_.as_string()->get()));
        if (text.empty()) throw Error("is empty");
        if (text.find('\0') != std::string::npos) throw Error("holds a NUL character");
        return text;
    }

    std::string name() const {
        if (!is_object_name(text())) throw Error("\"{}\" will not do, as {}", text(), object_name_rule);
        return text();
    }

    std::string iscsi_name() const {
        if (auto name = parse_iscsi_name(text())) return *name;
        throw Error("\"{}\" will not do, as {}", text(), iscsi_name_rule);
    }

    std::string path() const { return (directory_ / local_path()).lexically_normal(); }

    std::string disk_pattern() const {
        std::string pattern = text();
        if (!backend::is_url(pattern)) {
            // As the name of a missing file, it would go into the log with its secret.
            if (resembles_url(lower_case(pattern)))
                throw Error(
                    "looks like a mistyped URL; write iscsi://[user%secret@]host[:port]/target/lun, or start "
                    "a "
                    "file's path with ./");
            pattern = (glob_escaped(directory_) / local_path()).lexically_normal();
        }
        backend::check_pattern(pattern);
        return pattern;
    }

    bool boolean() const {
        if (!node_.is_boolean()) throw Error("must be true or false, without quotes");
        return node_.as_boolean()->get();
    }

    uint64_t number(int64_t most) const {
        const int64_t number = node_.value_exact<int64_t>().value_or(-1);
        if (number < 0 || number > most)
            throw Error("must be a whole number from 0 to {}, without quotes", most);
        return static_cast<uint64_t>(number);
    }

    uint64_t size(uint64_t least, uint64_t most) const {
        const auto bytes = node_.is_integer() ? number(INT64_MAX) : parse_size(node_.value_or(""));
        if (!bytes) throw Error("must be a size in quotes, such as \"512MiB\" or \"4GiB\"");
        if (*bytes < least || *bytes > most)
            throw Error("is {} bytes, but must be from \"{}MiB\" to \"{}TiB\"", *bytes, least / mib,
                        most / tib);
        return *bytes;
    }

    Nanos duration(Nanos least, Nanos most = 24 * 3600 * second) const {
        static const std::map<std::string, Nanos> units{{"ms", millisecond},  {"s", second},
                                                        {"sec", second},      {"m", 60 * second},
                                                        {"min", 60 * second}, {"h", 3600 * second}};
        const std::string typed = node_.is_string() ? lower_case(text()) : "";
        double count = 0;
        const auto [rest, error] = std::from_chars(typed.data(), typed.data() + typed.size(), count);
        const auto unit = units.find(std::string(trimmed(rest)));
        if (error != std::errc() || unit == units.end())
            throw Error("must be a time with its unit, in quotes, such as \"500ms\" or \"10s\"");
        const double time = count * static_cast<double>(unit->second);
        if (!(time >= static_cast<double>(least) && time <= static_cast<double>(most)))
            throw Error("must be from \"{}ms\" to \"{}\"", least / millisecond,
                        most < 3600 * second ? fmt::format("{}s", most / second)
                                             : fmt::format("{}h", most / (3600 * second)));
        return static_cast<Nanos>(time);
    }

    // A lone value stands for a list of one. Errors get the line of the item.
    template <class Visit>
    void for_each(Visit visit) const {
        if (!node_.is_array()) return visit(*this);
        for (const toml::node& item : *node_.as_array()) {
            line_ = item.source().begin.line;
            visit(Value(item, directory_, line_));
        }
    }

    SocketAddress one_address(uint16_t default_port) const {
        const auto list = addresses<SocketAddress>(default_port);
        if (list.size() != 1) throw Error("must be one address, such as \"192.0.2.1:{}\"", default_port);
        return list.front();
    }

    template <class Address>
    std::vector<Address> addresses(uint16_t default_port) const {
        std::vector<Address> list;
        for_each([&](const Value& item) {
            const Address address = Address::parse(item.text(), default_port);
            for (const Address& earlier : list)
                if (earlier.text() == address.text()) throw Error("names {} twice", address.text());
            if (list.size() == max_listeners) throw Error("may have at most {} addresses", max_listeners);
            list.push_back(address);
        });
        return list;
    }

private:
    static constexpr size_t max_listeners = 64;  // Of one transport.

    std::string local_path() const {
        if (text().starts_with('~') || text().starts_with('$'))
            throw Error("starts with {}, which only a shell expands; write it in full", text().front());
        return text();
    }

    static bool resembles_url(std::string_view text) {
        if (text.starts_with('/') || text.starts_with('.')) return false;
        const std::string_view first = text.substr(0, text.find('/'));
        return text.starts_with("iscsi//") || first.find_first_of(":@") != std::string_view::npos;
    }

    // Only what the admin typed is a pattern, not the name of the folder that the file happens to be in.
    static std::filesystem::path glob_escaped(const std::string& directory) {
        std::string escaped;
        for (const char letter : directory) {
            if (std::string_view("*?[]{}\\").find(letter) != std::string_view::npos) escaped += '\\';
            escaped += letter;
        }
        return escaped;
    }

    const toml::node& node_;
    const std::filesystem::path& directory_;
    uint32_t& line_;
};

}  // namespace svc::mgmt::setting
