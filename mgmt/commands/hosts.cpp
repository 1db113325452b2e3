// Hosts, their ports and their secrets.
#include "mgmt/commands/hosts.h"

#include <algorithm>

#include "mgmt/commands/nodes.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using scsi::HostPort;
using scsi::Protocol;

constexpr size_t max_secret_bytes = 255;

HostPort iscsi_port(const std::string& typed) {
    if (auto name = parse_iscsi_name(typed)) return {Protocol::iscsi, *name};
    throw Refusal(Code::bad_port_name,
                  "\"{}\" will not do, as {}; a host keeps its own in /etc/iscsi/initiatorname.iscsi", typed,
                  iscsi_name_rule);
}

HostPort srp_port(const std::string& typed) {
    std::string digits = lower_case(typed);
    if (digits.starts_with("0x")) digits.erase(0, 2);
    std::erase_if(digits, [](char letter) { return letter == ':' || letter == '-' || letter == ' '; });
    if (digits.size() != 32 || digits.find_first_not_of("0123456789abcdef") != std::string::npos)
        throw Refusal(
            Code::bad_port_name,
            "\"{}\" is not an SRP port ID, which has 32 hex digits, by default 16 zeros and then the port's "
            "GUID; lshostcandidate shows it once the host has tried to log in",
            typed);
    return {Protocol::srp, digits};
}

std::set<HostPort> given_ports(const Arguments& arguments) {
    std::set<HostPort> ports;
    for (const std::string& name : split(arguments.text_or("iscsiname", ""), ","))
        ports.insert(iscsi_port(name));
    for (const std::string& id : split(arguments.text_or("srpid", ""), ",")) ports.insert(srp_port(id));
    if (ports.empty()) throw Refusal(Code::option_missing, "No port was given; give -iscsiname or -srpid");
    return ports;
}

void add_given_ports(Host& host, const Configuration& config, const Arguments& arguments) {
    for (const HostPort& port : given_ports(arguments)) {
        if (const Host* owner = config.host_with(port))
            throw Refusal(Code::bad_port_name, "The host {} already has the port {}", owner->name, port.name);
        // Other lists are joined by colons, and this one would pass for a single name that no host has.
        if (port.name.find(":iqn.") != std::string::npos && !arguments.has("force"))
            throw Refusal(
                Code::bad_port_name,
                "\"{}\" looks like several names; put commas between them, or give -force if it is one",
                port.name);
        host.ports.push_back(port);
    }
    if (host.ports.size() > max_ports_per_host)
        throw Refusal(Code::limit_reached, "A host may have at most {} ports", max_ports_per_host);
}

void apply_secret(std::string& secret, const Arguments& arguments, const std::string& option) {
    arguments.refuse_together(option, "no" + option);
    if (arguments.has("no" + option)) secret.clear();
    if (!arguments.has(option)) return;
    secret = arguments.text(option);
    if (secret.empty() || secret.size() > max_secret_bytes)
        throw Refusal(Code::invalid_value, "-{} takes 1 to {} bytes; chhost -no{} removes it", option,
                      max_secret_bytes, option);
    // Trimming it would be a guess, and keeping it would lock the host out for no visible reason.
    if (secret.ends_with('\r') || secret.ends_with('\n'))
        throw Refusal(Code::invalid_value,
                      "-{} ends in a line break, as from a file with Windows line endings; remove it",
                      option);
}

void apply_secrets(scsi::ChapSecrets& chap, const Arguments& arguments) {
    apply_secret(chap.host, arguments, "chapsecret");
    if (arguments.has("nochapsecret")) chap.target.clear();
    apply_secret(chap.target, arguments, "targetchapsecret");
    if (chap.target.empty()) return;
    if (chap.host.empty())
        throw Refusal(Code::option_missing, "Mutual CHAP needs the host's own secret too; give -chapsecret");
    if (chap.host == chap.target)
        throw Refusal(Code::invalid_value,
                      "The two CHAP secrets must differ, or either side could pose as the other");
}

Reply mkhost(Job& job, const Arguments& arguments) {
    // As on SVC, a host may be given groups that have no nodes yet.
    for (const std::string& typed : arguments.list("iogrp")) {
        const std::string_view prefix = "io_grp";
        const auto id = parse_number(typed.starts_with(prefix) ? typed.substr(prefix.size()) : typed);
        if (!id || *id >= group::max_groups) io_group_named(job, typed);
    }
    Host host;
    add_given_ports(host, job.config, arguments);
    apply_secrets(host.chap, arguments);
    static_cast<Object&>(host) = job.new_object(job.config.hosts, arguments);
    job.commit(Transaction().put(host));
    return Reply::created("Host", host.id);
}

Reply chhost(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    Host host = job.take(job.config.hosts.named(arguments.object()));
    apply_name(host, job.config.hosts, arguments);
    apply_secrets(host.chap, arguments);
    job.commit(Transaction().put(host));
    return {};
}

Reply addhostport(Job& job, const Arguments& arguments) {
    Host host = job.take(job.config.hosts.named(arguments.object()));
    add_given_ports(host, job.config, arguments);
    job.commit(Transaction().put(host));
    return {};
}

Reply rmhostport(Job& job, const Arguments& arguments) {
    Host host = job.take(job.config.hosts.named(arguments.object()));
    for (const HostPort& port : given_ports(arguments))
        if (std::erase(host.ports, port) == 0)
            throw Refusal(Code::unsuitable_object, "The host {} has no port {}", host.name, port.name);
    if (host.ports.empty() && !job.config.luns_of(host).empty() && !arguments.has("force"))
        throw Refusal(Code::host_has_mappings,
                      "The host {} would have no port left for its vdisks; give -force to cut it off",
                      host.name);
    commit_revocation(job, Transaction().put(host), groups_seen_by(job.config, host.serial));
    return {};
}

Reply rmhost(Job& job, const Arguments& arguments) {
    const Host host = job.take(job.config.hosts.named(arguments.object()));
    if (!job.config.luns_of(host).empty() && !arguments.has("force"))
        throw Refusal(Code::host_has_mappings, "The host {} still has vdisks; unmap them, or give -force",
                      host.name);
    Transaction transaction;
    erase_host(transaction, job.config, host);
    commit_revocation(job, transaction, groups_seen_by(job.config, host.serial));
    return {};
}

std::string_view port_field(Protocol protocol) {
    return protocol == Protocol::iscsi ? "iscsi_name" : "srp_id";
}

void add_host_details(Row& row, const Host& host, const Logins& logged_in) {
    row.add("type", "generic")
        .add("mask", std::string(64, '1'))  // Every target port.
        .add("iscsi_auth_method", host.chap.host.empty() ? "none" : "chap")
        .add("mutual_chap", yes_no(!host.chap.target.empty()));
    row.group_name = "nodes";
    for (const HostPort& port : host.ports) {
        const bool active = logged_in.contains(port);
        row.group.emplace_back()
            .add(port_field(port.protocol), port.name)
            .add("node_logged_in_count", active ? logged_in.at(port).size() : 0)
            .add("state", active ? "active" : "offline");
    }
}

Reply lshost(Job& job, const Arguments& arguments) {
    const Logins logged_in = logged_in_ports(job);
    const size_t group_count = io_groups(job).size();
    std::vector<Row> rows;
    for (const Host* host : chosen(job.config.hosts, arguments)) {
        const HostCluster* cluster = job.config.host_clusters.find(host->cluster);
        Row& row = rows.emplace_back();
        row.add("id", host->id)
            .add("name", host->name)
            .add("port_count", host->ports.size())
            .add("iogrp_count", group_count)
            .add("status", login_status(host->ports, logged_in))
            .add("site_id", "")
            .add("site_name", "")
            .add("host_cluster_id", id_text(cluster))
            .add("host_cluster_name", name_text(cluster))
            .add("protocol", "scsi");
        if (wants_details(arguments)) add_host_details(row, *host, logged_in);
    }
    return listing(arguments, std::move(rows));
}

Reply lshostlogin(Job& job, const Arguments& arguments) {
    const Logins logged_in = logged_in_ports(job);
    const std::vector<cluster::NodeInfo> nodes = job.nodes();
    std::vector<Row> rows;
    for (const Host* host : chosen(job.config.hosts, arguments))
        for (const HostPort& port : host->ports)
            for (const cluster::NodeInfo& node : nodes)
                if (logged_in.contains(port) && logged_in.at(port).contains(node.id))
                    rows.emplace_back()
                        .add("host_id", host->id)
                        .add("host_name", host->name)
                        .add("port", port.name)
                        .add("node_id", node.id)
                        .add("node_name", node.name);
    return Reply::list(std::move(rows));
}

Reply lshostcandidate(Job& job, const Arguments& /*arguments*/) {
    std::vector<scsi::Candidate> candidates;
    for (const Report& report : job.survey(job.nodes(), {Question::Topic::candidates}))
        candidates.insert(candidates.end(), report.candidates.begin(), report.candidates.end());
    std::ranges::stable_sort(candidates, {}, &scsi::Candidate::last_seen);
    std::map<HostPort, uint64_t> attempts;
    for (const scsi::Candidate& candidate : candidates) attempts[candidate.port] += candidate.attempts;
    std::vector<Row> rows;
    for (const scsi::Candidate& candidate : candidates) {
        const auto total = attempts.extract(candidate.port);
        if (!total || job.config.host_with(candidate.port) != nullptr) continue;
        const bool iscsi = candidate.port.protocol == Protocol::iscsi;
        rows.emplace_back()
            .add("protocol", iscsi ? "iscsi" : "srp")
            .add("name", candidate.port.name)
            .add("address", candidate.address)
            .add("attempts", total.mapped())
            .add("last_timestamp", timestamp_text(std::time(nullptr) - candidate.last_seen / second));
    }
    return Reply::list(std::move(rows));
}

}  // namespace

Logins logged_in_ports(Job& job) {
    Logins logins;
    for (const Report& report : job.survey(job.nodes(), {Question::Topic::logins}))
        for (const HostPort& port : report.logins) logins[port].insert(report.node);
    return logins;
}

std::string_view login_status(const std::vector<HostPort>& ports, const Logins& logged_in) {
    const auto is_in = [&logged_in](const HostPort& port) { return logged_in.contains(port); };
    if (std::none_of(ports.begin(), ports.end(), is_in)) return "offline";
    return std::all_of(ports.begin(), ports.end(), is_in) ? "online" : "degraded";
}

void erase_host(Transaction& transaction, const Configuration& config, const Host& host) {
    for (const auto& [lun, mapping] : config.mappings_of(host.serial)) transaction.erase(mapping);
    transaction.erase(host);
}

Subject host_commands() {
    const Option iscsi_names{"iscsiname", "IQN,...", "Initiator names, for iSCSI and iSER."};
    const Option srp_ids{"srpid", "HEX32,...", "SRP initiator port IDs."};
    const Option chap{"chapsecret", "SECRET",
                      "The secret that the host must prove, with its IQN as the CHAP name."};
    const Option mutual{
        "targetchapsecret", "SECRET",
        "For mutual CHAP: the secret that the node proves, with its own IQN as the CHAP name."};
    const Option force{"force", "", "Even a name that looks like two IQNs joined by a colon."};
    return {"Hosts",
            {
                {"mkhost",
                 "Define a host by its ports.",
                 Role::administrator,
                 {{"name", "NAME", "By default `host` and a number."},
                  iscsi_names,
                  srp_ids,
                  chap,
                  mutual,
                  {"iogrp", "GROUP", "Checked and ignored: a host may use every I/O group."},
                  {"type", "generic", "The only type."},
                  {"protocol", "scsi", "The only protocol."},
                  force},
                 {},
                 mkhost},
                {"chhost",
                 "Rename a host or change its CHAP secrets. Secrets count from its next login.",
                 Role::administrator,
                 {{"name", "NAME", "The new name."},
                  chap,
                  mutual,
                  {"nochapsecret", "", "Turn CHAP off, in both directions."},
                  {"notargetchapsecret", "", "Go back to one-way CHAP."}},
                 {"HOST"},
                 chhost},
                {"addhostport",
                 "Give a host more ports.",
                 Role::administrator,
                 {iscsi_names, srp_ids, force},
                 {"HOST"},
                 addhostport},
                {"rmhostport",
                 "Take ports from a host, and log them out.",
                 Role::administrator,
                 {iscsi_names, srp_ids, {"force", "", "Even the last port of a host that has vdisks."}},
                 {"HOST"},
                 rmhostport},
                {"rmhost",
                 "Remove a host, and log it out.",
                 Role::administrator,
                 {{"force", "", "Even if it has vdisks, which are unmapped."}},
                 {"HOST"},
                 rmhost},
                {"lshost",
                 "List hosts, or show one with its ports.",
                 Role::monitor,
                 {},
                 {"HOST", Need::optional},
                 lshost},
                {"lshostlogin",
                 "List which ports of hosts are logged in to which nodes.",
                 Role::monitor,
                 {},
                 {"HOST", Need::optional},
                 lshostlogin},
                {"lshostcandidate",
                 "List the ports that tried to log in and belong to no host.",
                 Role::monitor,
                 {},
                 {},
                 lshostcandidate},
                {"hostsetup",
                 "Print a shell script that attaches a Linux host. Run it there as root. It logs in to every "
                 "port of every node, now and "
                 "at each boot, and takes CHAP secrets from CHAP_SECRET and TARGET_CHAP_SECRET in its "
                 "environment.",
                 Role::monitor,
                 {},
                 {"HOST"},
                 hostsetup},
            }};
}

}  // namespace svc::mgmt
