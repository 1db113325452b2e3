// Host clusters: hosts that see the same vdisks at the same LUNs.
#include "mgmt/commands/hosts.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

std::vector<Host> take_hosts(Job& job, const Arguments& arguments) {
    std::map<uint64_t, Host> hosts;
    for (const std::string& name : arguments.list("host")) {
        const Host& host = job.take(job.config.hosts.named(name));
        hosts[host.serial] = host;
    }
    std::vector<Host> distinct;
    distinct.reserve(hosts.size());
    for (const auto& [serial, host] : hosts) distinct.push_back(host);
    return distinct;
}

// A mapping of the host's own that the cluster has too becomes shared.
void join(Job& job, Transaction& transaction, Host host, const HostCluster& cluster) {
    const Configuration& config = job.config;
    if (host.cluster != 0)
        throw Refusal(Code::unsuitable_object, "The host {} is in the host cluster {} already", host.name,
                      config.host_clusters.at(host.cluster).name);
    const LunTable& own = config.mappings_of(host.serial);
    std::map<uint64_t, uint32_t> own_luns;
    for (const auto& [lun, mapping] : own) own_luns[mapping.vdisk] = lun;
    size_t gained = 0;
    for (const auto& [lun, shared] : config.mappings_of(cluster.serial)) {
        const auto own_lun = own_luns.find(shared.vdisk);
        if (own_lun != own_luns.end() && own_lun->second == lun) {
            transaction.erase(own.at(lun));
        } else if (own_lun != own_luns.end() || own.contains(lun)) {
            const Mapping& clash = own.at(own.contains(lun) ? lun : own_lun->second);
            throw Refusal(Code::lun_taken,
                          "The cluster has {} at LUN {}, but the host {} has {} at LUN {}; unmap that first",
                          config.vdisks.at(shared.vdisk).name, lun, host.name,
                          config.vdisks.at(clash.vdisk).name, clash.lun);
        } else {
            job.use(config.vdisks.at(shared.vdisk));
            ++gained;
        }
    }
    if (own.size() + gained > max_luns_per_host)
        throw Refusal(Code::limit_reached, "The host {} would have more than {} LUNs", host.name,
                      max_luns_per_host);
    host.cluster = cluster.serial;
    transaction.put(host);
}

void leave(Job& job, Transaction& transaction, Host host, const Arguments& arguments) {
    const LunTable& shared = job.config.mappings_of(host.cluster);
    if (!shared.empty() && !arguments.has("keepmappings") && !arguments.has("removemappings"))
        throw Refusal(Code::option_missing,
                      "The host {} has vdisks from its cluster; give -keepmappings or -removemappings",
                      host.name);
    for (const auto& [lun, mapping] : shared) {
        job.use(job.config.vdisks.at(mapping.vdisk));
        if (arguments.has("keepmappings"))
            transaction.put(Mapping{job.new_serial(), host.serial, mapping.vdisk, lun});
    }
    host.cluster = 0;
    transaction.put(host);
}

std::set<uint32_t> groups_lost(const Job& job, const HostCluster& cluster, const Arguments& arguments) {
    if (arguments.has("keepmappings")) return {};
    std::set<uint32_t> io_groups = groups_seen_by(job.config, cluster.serial);
    if (arguments.has("removeallhosts"))
        for (const Host* host : job.config.hosts_of(cluster.serial))
            io_groups.merge(groups_seen_by(job.config, host->serial));
    return io_groups;
}

Reply mkhostcluster(Job& job, const Arguments& arguments) {
    const std::vector<Host> hosts = take_hosts(job, arguments);
    const HostCluster cluster{job.new_object(job.config.host_clusters, arguments)};
    Transaction transaction;
    transaction.put(cluster);
    for (const Host& host : hosts) join(job, transaction, host, cluster);
    job.commit(transaction);
    return Reply::created("Host cluster", cluster.id);
}

Reply chhostcluster(Job& job, const Arguments& arguments) {
    HostCluster cluster = job.take(job.config.host_clusters.named(arguments.object()));
    apply_name(cluster, job.config.host_clusters, arguments);
    job.commit(Transaction().put(cluster));
    return {};
}

Reply addhostclustermember(Job& job, const Arguments& arguments) {
    const HostCluster& cluster = job.take(job.config.host_clusters.named(arguments.object()));
    Transaction transaction;
    for (const Host& host : take_hosts(job, arguments)) join(job, transaction, host, cluster);
    job.commit(transaction);
    return {};
}

Reply rmhostclustermember(Job& job, const Arguments& arguments) {
    arguments.refuse_together("keepmappings", "removemappings");
    const HostCluster& cluster = job.take(job.config.host_clusters.named(arguments.object()));
    Transaction transaction;
    for (const Host& host : take_hosts(job, arguments)) {
        if (host.cluster != cluster.serial)
            throw Refusal(Code::unsuitable_object, "The host {} is not in the host cluster {}", host.name,
                          cluster.name);
        leave(job, transaction, host, arguments);
    }
    commit_revocation(job, transaction, groups_lost(job, cluster, arguments));
    return {};
}

Reply rmhostcluster(Job& job, const Arguments& arguments) {
    arguments.refuse_together("keepmappings", "removemappings");
    arguments.refuse_together("keepmappings", "removeallhosts");
    const HostCluster& cluster = job.take(job.config.host_clusters.named(arguments.object()));
    Transaction transaction;
    for (const Host* host : job.config.hosts_of(cluster.serial)) {
        job.take(*host);
        if (arguments.has("removeallhosts")) {
            if (!job.config.luns_of(*host).empty() && !arguments.has("force") &&
                !arguments.has("removemappings"))
                throw Refusal(Code::host_has_mappings,
                              "The host {} still has vdisks; unmap them, or give -force", host->name);
            erase_host(transaction, job.config, *host);
        } else {
            leave(job, transaction, *host, arguments);
        }
    }
    for (const auto& [lun, mapping] : job.config.mappings_of(cluster.serial)) transaction.erase(mapping);
    commit_revocation(job, transaction.erase(cluster), groups_lost(job, cluster, arguments));
    return {};
}

Reply lshostcluster(Job& job, const Arguments& arguments) {
    const Logins logged_in = logged_in_ports(job);
    std::vector<Row> rows;
    for (const HostCluster* cluster : chosen(job.config.host_clusters, arguments)) {
        const std::vector<const Host*> hosts = job.config.hosts_of(cluster->serial);
        std::vector<scsi::HostPort> ports;
        for (const Host* host : hosts) ports.insert(ports.end(), host->ports.begin(), host->ports.end());
        const std::string_view status = login_status(ports, logged_in);
        rows.emplace_back()
            .add("id", cluster->id)
            .add("name", cluster->name)
            .add("status", status == "degraded" ? "host_degraded" : status)
            .add("host_count", hosts.size())
            .add("mapping_count", job.config.mappings_of(cluster->serial).size())
            .add("port_count", ports.size())
            .add("protocol", "scsi")
            .add("owner_id", "")
            .add("owner_name", "");
    }
    return listing(arguments, std::move(rows));
}

Reply lshostclustermember(Job& job, const Arguments& arguments) {
    const Logins logged_in = logged_in_ports(job);
    const HostCluster& cluster = job.config.host_clusters.named(arguments.object(), Code::no_such_object);
    std::vector<Row> rows;
    for (const Host* host : job.config.hosts_of(cluster.serial))
        rows.emplace_back()
            .add("host_id", host->id)
            .add("host_name", host->name)
            .add("status", login_status(host->ports, logged_in))
            .add("type", "generic");
    return Reply::list(std::move(rows));
}

}  // namespace

Subject host_cluster_commands() {
    const Option hosts{"host", "HOST:...", "The hosts.", Need::required};
    const Option keep{"keepmappings", "", "The hosts keep the cluster's vdisks, as their own."};
    const Option remove{"removemappings", "", "The hosts lose the cluster's vdisks."};
    return {"Host clusters",
            {
                {"mkhostcluster",
                 "Make a group of hosts that see its vdisks at equal LUNs.",
                 Role::administrator,
                 {{"name", "NAME", "By default `hostcluster` and a number."},
                  {"host", "HOST:...", "Its first members."}},
                 {},
                 mkhostcluster},
                {"chhostcluster",
                 "Rename a host cluster.",
                 Role::administrator,
                 {{"name", "NAME", "The new name.", Need::required}},
                 {"CLUSTER"},
                 chhostcluster},
                {"addhostclustermember",
                 "Add hosts to a host cluster, and give them its vdisks.",
                 Role::administrator,
                 {hosts},
                 {"CLUSTER"},
                 addhostclustermember},
                {"rmhostclustermember",
                 "Take hosts out of a host cluster.",
                 Role::administrator,
                 {hosts, keep, remove},
                 {"CLUSTER"},
                 rmhostclustermember},
                {"rmhostcluster",
                 "Remove a host cluster.",
                 Role::administrator,
                 {keep,
                  remove,
                  {"removeallhosts", "", "Remove its hosts too."},
                  {"force", "", "With -removeallhosts: even hosts that have vdisks."}},
                 {"CLUSTER"},
                 rmhostcluster},
                {"lshostcluster",
                 "List host clusters.",
                 Role::monitor,
                 {},
                 {"CLUSTER", Need::optional},
                 lshostcluster},
                {"lshostclustermember",
                 "List the hosts of a host cluster.",
                 Role::monitor,
                 {},
                 {"CLUSTER"},
                 lshostclustermember},
            }};
}

}  // namespace svc::mgmt
