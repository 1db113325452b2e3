#include "mgmt/settings.h"

#include <fmt/format.h>
#include <sched.h>
#include <toml++/toml.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "cache/cache_memory.h"
#include "core/error.h"
#include "mgmt/files.h"
#include "mgmt/group/record.h"
#include "mgmt/setting_value.h"

namespace svc::mgmt {
namespace {

using setting::Value;

constexpr uint64_t min_cache_bytes = 8 * mib;
constexpr uint64_t max_cache_bytes = 4 * tib;
constexpr size_t max_cores = 64;
constexpr uint16_t default_iscsi_port = 3260;
constexpr uint16_t default_srp_port = 5555;
constexpr uint16_t rest_port = 7443;
constexpr uint16_t metrics_port = 9770;
constexpr uint16_t fabric_port = 7470;
constexpr uint16_t etcd_port = 2379;
constexpr Nanos min_lease = 100 * millisecond;
constexpr Nanos max_lease = 60 * second;

void read_cores(Settings& settings, const Value& value) {
    value.for_each([&settings](const Value& core) {
        const auto number = static_cast<uint32_t>(core.number(CPU_SETSIZE - 1));
        if (std::ranges::count(settings.cores, number) > 0)
            throw Error("names core {} twice; a core runs one shard", number);
        if (settings.cores.size() == max_cores) throw Error("may name at most {} cores", max_cores);
        settings.cores.push_back(number);
    });
}

void read_iser(Settings& settings, const Value& value) {
    settings.iser = value.addresses<rdma::Address>(default_iscsi_port);
    for (const rdma::Address& address : settings.iser)
        if (address.native)
            throw Error("needs IP addresses; on InfiniBand, give that of the IPoIB interface");
}

void read_paths(Settings& settings, const Value& value) {
    value.for_each([&settings](const Value& item) { settings.paths.push_back(item.disk_pattern()); });
}

// As "scheme://host:port". Without a scheme, only "host:port", as it depends on other keys.
std::string etcd_endpoint(const std::string& typed) {
    // Not quoted, as it would show the password.
    if (typed.find('@') != std::string::npos)
        throw Error("cannot hold a user or a password; set cluster.etcd_cert and cluster.etcd_key instead");
    const auto refuse = [&typed] {
        return Error("\"{}\" will not do; write \"http://192.0.2.1:2379\" or \"https://[2001:db8::1]:2379\"",
                     typed);
    };
    std::string rest = lower_case(typed);
    const std::string scheme = rest.starts_with("https://")  ? "https://"
                               : rest.starts_with("http://") ? "http://"
                                                             : "";
    rest.erase(0, scheme.size());
    while (rest.ends_with('/')) rest.pop_back();
    if (rest.starts_with('[')) return scheme + SocketAddress::parse(rest, etcd_port).text();

    const size_t colon = rest.find(':');
    const std::string host = rest.substr(0, colon);
    const uint64_t port =
        colon == std::string::npos ? etcd_port : parse_number(rest.substr(colon + 1)).value_or(0);
    if (host.empty() || port == 0 || port > UINT16_MAX ||
        host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string::npos)
        throw refuse();
    return fmt::format("{}{}:{}", scheme, host, port);
}

void read_etcd(Settings& settings, const Value& value) {
    std::vector<std::string>& endpoints = settings.etcd.endpoints;
    value.for_each([&endpoints](const Value& item) {
        // etcd's own options take their lists with commas.
        for (const std::string& typed : split(item.text(), ", ")) endpoints.push_back(etcd_endpoint(typed));
    });
    if (endpoints.empty()) throw Error("names no endpoint; for a single node, remove it");
}

void read_lease(Settings& settings, const Value& value) {
    settings.lease = value.duration(min_lease, max_lease);
}

void read_provider(Settings& settings, const Value& value) {
    settings.fabric_provider = lower_case(value.text());
    if (settings.fabric_provider != "tcp" && settings.fabric_provider != "verbs")
        throw Error("must be \"tcp\", or \"verbs\" for RDMA");
}

void read_advertise(Settings& settings, const Value& value) {
    // A missing port is that of fabric.listen, which may come later.
    const SocketAddress address = value.one_address(fabric_port);
    if (address.is_wildcard()) throw Error("must be an address that the partner can connect to");
    settings.fabric_advertise = address == value.one_address(1) ? address : address.with_port(0);
}

struct Key {
    std::string_view name;
    void (*read)(Settings& to, const Value& value);
};

constexpr auto keys = std::to_array<Key>({
    {"name", [](Settings& to, const Value& value) { to.name = value.name(); }},
    {"state_dir", [](Settings& to, const Value& value) { to.state_dir = value.path(); }},
    {"cores", read_cores},
    {"cache.size",
     [](Settings& to, const Value& value) { to.cache_bytes = value.size(min_cache_bytes, max_cache_bytes); }},
    {"cache.ups", [](Settings& to, const Value& value) { to.ups = value.boolean(); }},
    {"cache.memory_dir", [](Settings& to, const Value& value) { to.memory_dir = value.path(); }},
    {"listen.iscsi",
     [](Settings& to, const Value& value) { to.iscsi = value.addresses<SocketAddress>(default_iscsi_port); }},
    {"listen.iser", read_iser},
    {"listen.srp",
     [](Settings& to, const Value& value) { to.srp = value.addresses<rdma::Address>(default_srp_port); }},
    {"listen.rest", [](Settings& to, const Value& value) { to.rest = value.one_address(rest_port); }},
    {"listen.metrics",
     [](Settings& to, const Value& value) { to.metrics = value.one_address(metrics_port); }},
    {"backend.paths", read_paths},
    {"backend.initiator_name",
     [](Settings& to, const Value& value) { to.initiator_name = value.iscsi_name(); }},
    {"backend.io_timeout",
     [](Settings& to, const Value& value) { to.timeouts.io = value.duration(100 * millisecond); }},
    {"backend.no_path_timeout",
     [](Settings& to, const Value& value) { to.timeouts.no_path = value.duration(0); }},
    {"backend.probe_interval",
     [](Settings& to, const Value& value) { to.timeouts.probe = value.duration(10 * millisecond); }},
    {"cluster.name", [](Settings& to, const Value& value) { to.system_name = value.name(); }},
    {"cluster.etcd", read_etcd},
    {"cluster.etcd_ca", [](Settings& to, const Value& value) { to.etcd.ca_file = value.path(); }},
    {"cluster.etcd_cert", [](Settings& to, const Value& value) { to.etcd.cert_file = value.path(); }},
    {"cluster.etcd_key", [](Settings& to, const Value& value) { to.etcd.key_file = value.path(); }},
    {"cluster.io_group",
     [](Settings& to,
        const Value& value) { to.io_group = static_cast<uint32_t>(value.number(group::max_groups - 1)); }},
    {"cluster.lease", read_lease},
    {"fabric.listen",
     [](Settings& to, const Value& value) { to.fabric_listen = value.one_address(fabric_port); }},
    {"fabric.advertise", read_advertise},
    {"fabric.provider", read_provider},
    {"access.token_lifetime",
     [](Settings& to, const Value& value) { to.token_lifetime = value.duration(second); }},
    {"access.token_idle_timeout",
     [](Settings& to, const Value& value) { to.token_idle_timeout = value.duration(second); }},
    {"access.request_timeout",
     [](Settings& to, const Value& value) { to.request_timeout = value.duration(second, 300 * second); }},
});

bool is_section(const std::string& name) {
    return std::any_of(keys.begin(), keys.end(),
                       [&name](const Key& key) { return key.name.starts_with(name + "."); });
}

std::string_view last_part(std::string_view name) { return name.substr(name.rfind('.') + 1); }

std::string advice_for_unknown(const std::string& name) {
    std::vector<std::string> known;
    for (const Key& key : keys) {
        const std::string section(key.name.substr(0, key.name.find('.')));
        if (last_part(key.name) == last_part(name))
            return section == key.name ? "; it belongs at the top, before any [section]"
                                       : fmt::format("; it belongs under [{}]", section);
        known.insert(known.end(), {std::string(key.name), section});
    }
    std::string advice = suggestion(name, known);
    // Both mistyped and in the wrong section.
    for (const Key& key : keys)
        if (advice.empty() && !suggestion(last_part(name), {std::string(last_part(key.name))}).empty())
            advice = fmt::format("; did you mean {}?", key.name);
    return advice.empty() ? "; docs/configuration.md lists the keys" : advice;
}

// With its links resolved, so that "../state" is the same place by whichever way the file was named.
std::filesystem::path directory_of(const std::string& path) {
    const std::filesystem::path directory = std::filesystem::absolute(path).parent_path();
    std::error_code absent;
    const std::filesystem::path resolved = std::filesystem::canonical(directory, absent);
    return absent ? directory : resolved;
}

class Reader {
public:
    explicit Reader(const std::string& path) : path_(path), directory_(directory_of(path)) {}

    Settings read(const toml::table& document) {
        read_table(document, "");
        if (mistakes_.empty() && settings_.clustered()) {
            complete_etcd();
            complete_pair();
        }
        std::vector<std::string> lines;
        for (const auto& [line, mistake] : mistakes_)
            lines.push_back(fmt::format("{}:{}: {}", path_, line, mistake));
        if (!lines.empty()) throw Error("{}", joined(lines, "\n"));
        if (settings_.state_dir.empty())
            throw Error("{}: state_dir is missing; add a first line such as state_dir = \"/var/lib/svcnode\"",
                        path_);
        if (settings_.system_name.empty()) settings_.system_name = settings_.name;
        return settings_;
    }

private:
    void read_table(const toml::table& table, const std::string& prefix) {
        for (const auto& [key, node] : table) {
            const std::string name = prefix + std::string(key.str());
            uint32_t line = key.source().begin.line;
            lines_[name] = line;
            try {
                if (!is_section(name))
                    read_key(name, Value(node, directory_, line));
                else if (node.is_table())
                    read_table(*node.as_table(), name + ".");
                else
                    throw Error("is a section; write [{}] on a line of its own, with its keys below", name);
            } catch (const Error& error) {
                if (mistakes_.size() < max_mistakes) mistakes_.emplace(line, name + " " + error.what());
            }
        }
    }

    void read_key(const std::string& name, const Value& value) {
        const auto* key =
            std::find_if(keys.begin(), keys.end(), [&name](const Key& each) { return each.name == name; });
        if (key == keys.end()) throw Error("is not a known key{}", advice_for_unknown(name));
        key->read(settings_, value);
    }

    void complain(const std::string& name, const std::string& mistake) {
        mistakes_.emplace(lines_.at(name), name + " " + mistake);
    }

    void complete_etcd() {
        EtcdSettings& etcd = settings_.etcd;
        const bool tls = !(etcd.ca_file + etcd.cert_file + etcd.key_file).empty();
        std::vector<std::string> endpoints;
        for (std::string& endpoint : etcd.endpoints) {
            if (endpoint.find("://") == std::string::npos) endpoint.insert(0, tls ? "https://" : "http://");
            if (tls && endpoint.starts_with("http://"))
                complain(
                    "cluster.etcd",
                    fmt::format("has {}, which would not use the certificates; write https://", endpoint));
            if (std::count(endpoints.begin(), endpoints.end(), endpoint) == 0) endpoints.push_back(endpoint);
        }
        etcd.endpoints = endpoints;
        if (etcd.cert_file.empty() && !etcd.key_file.empty())
            complain("cluster.etcd_key", "needs cluster.etcd_cert too");
        if (etcd.key_file.empty() && !etcd.cert_file.empty())
            complain("cluster.etcd_cert", "needs cluster.etcd_key too");
    }

    void complete_pair() {
        if (settings_.cache_bytes < cache::CacheMemory::min_pair_bytes)
            complain(
                "cache.size",
                fmt::format("must be at least \"{}MiB\" in a cluster, as it also holds the partner's writes",
                            cache::CacheMemory::min_pair_bytes / mib));
        const auto& listen = settings_.fabric_listen;
        auto& advertise = settings_.fabric_advertise;
        if (!listen)
            return complain("cluster.etcd", fmt::format("needs an address for the partner too; add [fabric] "
                                                        "with a line such as listen = \"192.0.2.1:{}\"",
                                                        fabric_port));
        if (!advertise) advertise = listen;
        if (advertise->port() == 0) advertise = advertise->with_port(listen->port());
        if (advertise->is_wildcard())
            complain("fabric.listen",
                     "does not tell the partner where to connect; name one address, or add a line such as "
                     "advertise = \"192.0.2.1\"");
    }

    static constexpr size_t max_mistakes = 20;

    const std::string path_;
    const std::filesystem::path directory_;
    Settings settings_;
    std::multimap<uint32_t, std::string> mistakes_;  // By line.
    std::map<std::string, uint32_t> lines_;          // By key.
};

}  // namespace

Settings parse_settings(std::string_view text, const std::string& path) {
    try {
        return Reader(path).read(toml::parse(text));
    } catch (const toml::parse_error& error) {
        throw Error("{}:{}: {}; the file must be TOML in UTF-8, with text and sizes in straight quotes", path,
                    error.source().begin.line, error.description());
    }
}

Settings read_settings(const std::string& path) {
    return parse_settings(read_small_file(path, "a configuration file"), path);
}

}  // namespace svc::mgmt
