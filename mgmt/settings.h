// A node's configuration file, once read and checked.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/socket_address.h"
#include "drivers/backend/types.h"
#include "drivers/rdma/address.h"
#include "mgmt/text.h"

namespace svc::mgmt {

struct EtcdSettings {
    std::vector<std::string> endpoints;  // Each as "http://host:port" or "https://host:port".
    std::string ca_file;                 // Empty: the system's authorities.
    std::string cert_file;
    std::string key_file;
};

// Every path in it is absolute.
struct Settings {
    bool clustered() const { return !etcd.endpoints.empty(); }

    std::string name = "node1";
    std::string system_name;
    std::string state_dir;
    std::vector<uint32_t> cores;

    uint64_t cache_bytes = 256 * mib;
    bool ups = false;
    std::string memory_dir = "/dev/shm";

    std::vector<SocketAddress> iscsi;
    std::vector<rdma::Address> iser;
    std::vector<rdma::Address> srp;
    std::optional<SocketAddress> rest;
    std::optional<SocketAddress> metrics;

    Nanos token_lifetime = 2 * 3600 * second;
    Nanos token_idle_timeout = 30 * 60 * second;
    Nanos request_timeout = 10 * second;

    std::vector<std::string> paths;
    backend::Timeouts timeouts;
    std::string initiator_name;  // Empty: the back end makes one up.

    // Of the rest, a single node uses only `fabric_listen`, if it is set. In a cluster, both addresses are.
    EtcdSettings etcd;
    uint32_t io_group = 0;
    Nanos lease = 2 * second;
    std::optional<SocketAddress> fabric_listen;
    std::optional<SocketAddress> fabric_advertise;  // What the partner connects to; never a wildcard.
    std::string fabric_provider = "tcp";
};

// Both throw Error, which names the file, the line and the key of every mistake.
Settings read_settings(const std::string& path);
Settings parse_settings(std::string_view text, const std::string& path);

// What `--check` prints. It leaves out array URLs, which may hold passwords.
std::string settings_summary(const Settings& settings);

}  // namespace svc::mgmt
