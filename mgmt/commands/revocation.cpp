// Making sure that what was taken from a host is out of its reach on every node.
#include "mgmt/commands/hosts.h"

namespace svc::mgmt {
namespace {

using Time = std::chrono::steady_clock;

// Besides the wait for nodes that are present. A failover has usually ended by then.
constexpr std::chrono::seconds revocation_patience{4};

// One that etcd does not hear from can serve for as long as its partner, or a lease that etcd gave, lets it.
bool may_serve_unheard(const cluster::NodeInfo& node, const std::vector<cluster::NodeInfo>& members,
                       const group::Record& record, Time::duration waited) {
    if (record.find(node.id) == nullptr && !record.contested) return false;
    const bool partner_waits = std::ranges::any_of(members, [](const cluster::NodeInfo& member) {
        return member.present && member.standing == "pending";
    });
    if (record.caches.size() == 2 && !partner_waits) return true;
    return waited < std::chrono::nanoseconds(record.lease);
}

std::optional<std::string> unaware_node(Job& job, uint32_t io_group, uint64_t sequence,
                                        Time::time_point since) {
    const std::vector<cluster::NodeInfo> members = job.nodes_in(io_group);
    for (const cluster::NodeInfo& node : members) {
        if (node.present && node.applied < sequence && node.standing != "pending") return node.name;
        if (node.present) continue;
        group::Record record;
        job.unlocked([&] { record = job.cluster()->read_record(io_group).record; });
        if (may_serve_unheard(node, members, record, Time::now() - since)) return node.name;
    }
    return std::nullopt;
}

}  // namespace

std::set<uint32_t> groups_seen_by(const Configuration& config, uint64_t owner) {
    const Host* host = config.hosts.find(owner);
    std::set<uint32_t> io_groups;
    for (const auto& [lun, mapping] : host != nullptr ? config.luns_of(*host) : config.mappings_of(owner))
        io_groups.insert(config.vdisks.at(mapping.vdisk).io_group());
    return io_groups;
}

void commit_revocation(Job& job, Transaction transaction, const std::set<uint32_t>& io_groups) {
    job.commit(std::move(transaction));
    if (job.cluster() == nullptr) return;
    const uint64_t sequence = job.cluster()->sequence();
    const Time::time_point since = Time::now();
    job.conclude();
    const Time::time_point deadline = Time::now() + revocation_patience;
    for (const uint32_t io_group : io_groups) {
        while (const std::optional<std::string> node = unaware_node(job, io_group, sequence, since)) {
            if (Time::now() > deadline)
                throw Error(
                    "The change is stored, but the node {} has not confirmed it, and may still let the host "
                    "in; "
                    "give its vdisks to no other host until that node is online or switched off",
                    *node);
            job.unlocked([] { std::this_thread::sleep_for(std::chrono::milliseconds(20)); });
        }
    }
}

}  // namespace svc::mgmt
