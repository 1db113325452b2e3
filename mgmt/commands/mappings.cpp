// Which hosts see which vdisks, and the reservations that they hold on them.
#include <algorithm>

#include "mgmt/commands/hosts.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/commands/vdisks.h"
#include "mgmt/events.h"
#include "mgmt/job.h"

namespace svc::mgmt {
namespace {

const Object& owner_of(const Configuration& config, const Mapping& mapping) {
    if (const Host* host = config.hosts.find(mapping.owner)) return *host;
    return config.host_clusters.at(mapping.owner);
}

// The hosts and clusters whose mappings reach any of the same hosts as those of `owner` do.
std::vector<uint64_t> overlapping_owners(const Configuration& config, const Object& owner) {
    std::vector<uint64_t> owners{owner.serial};
    for (const Host* host : config.hosts_of(owner.serial))
        owners.push_back(host->serial == owner.serial ? host->cluster : host->serial);
    return owners;
}

void check_sharing(const Configuration& config, const Object& owner, const Vdisk& vdisk, bool force) {
    const std::vector<uint64_t> overlapping = overlapping_owners(config, owner);
    const std::vector<Mapping> existing = config.mappings_to(vdisk);
    for (const Mapping& mapping : existing)
        if (std::find(overlapping.begin(), overlapping.end(), mapping.owner) != overlapping.end())
            throw Refusal(Code::already_mapped, "The vdisk {} is mapped to {} already, at LUN {}", vdisk.name,
                          owner_of(config, mapping).name, mapping.lun);
    if (!existing.empty() && !force)
        throw Refusal(
            Code::mapped_elsewhere,
            "The vdisk {} is mapped to {}; give -force to share it, if the hosts coordinate their writes",
            vdisk.name, owner_of(config, existing[0]).name);
}

void check_room(const Configuration& config, const Object& owner) {
    size_t most = config.mappings_of(owner.serial).size();
    for (const Host* host : config.hosts_of(owner.serial))
        most = std::max(most,
                        config.mappings_of(host->serial).size() + config.mappings_of(host->cluster).size());
    if (most >= max_luns_per_host)
        throw Refusal(Code::limit_reached, "A host may have at most {} LUNs; unmap one first",
                      max_luns_per_host);
}

uint32_t lowest_free_lun(const Configuration& config, const Object& owner) {
    const std::vector<uint64_t> owners = overlapping_owners(config, owner);
    // Most tables have no gaps, and then need not be walked.
    uint32_t lowest = 0;
    for (const uint64_t other : owners)
        if (const LunTable& luns = config.mappings_of(other);
            !luns.empty() && luns.rbegin()->first < luns.size())
            lowest = std::max(lowest, luns.rbegin()->first + 1);

    std::vector<bool> taken(scsi::max_lun + 1);
    for (const uint64_t other : owners) {
        const LunTable& luns = config.mappings_of(other);
        for (auto next = luns.lower_bound(lowest); next != luns.end(); ++next) taken[next->first] = true;
    }
    const auto vacant = std::find(taken.begin() + lowest, taken.end(), false);
    if (vacant == taken.end())
        throw Refusal(Code::limit_reached, "No LUN is free on all the hosts of {}", owner.name);
    return static_cast<uint32_t>(vacant - taken.begin());
}

uint32_t choose_lun(const Configuration& config, const Object& owner, const Arguments& arguments) {
    if (!arguments.has("scsi")) return lowest_free_lun(config, owner);
    const auto lun = static_cast<uint32_t>(arguments.number("scsi", 0, scsi::max_lun));
    for (const uint64_t other : overlapping_owners(config, owner))
        if (const LunTable& luns = config.mappings_of(other); luns.contains(lun))
            throw Refusal(Code::lun_taken, "LUN {} of {} is the vdisk {}; choose another, or leave out -scsi",
                          lun, owner_of(config, luns.at(lun)).name,
                          config.vdisks.at(luns.at(lun).vdisk).name);
    return lun;
}

uint32_t map_vdisk(Job& job, const Object& owner, const Arguments& arguments) {
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const std::vector<const Host*> hosts = job.config.hosts_of(owner.serial);
    job.use(owner);
    for (const Host* host : hosts) job.use(*host);
    check_sharing(job.config, owner, vdisk, arguments.has("force"));
    check_room(job.config, owner);
    const uint32_t lun = choose_lun(job.config, owner, arguments);
    if (const Relationship* relationship = relationship_of(job, vdisk);
        relationship != nullptr && !vdisk.plan.replica)
        throw Refusal(
            Code::unsuitable_object,
            "The vdisk {} is a change volume of {}, and no host may have it; use mksnapshot for an image",
            vdisk.name, relationship->name);
    Transaction transaction;
    if (Vdisk used = vdisk; std::exchange(used.open_to, 0) != 0) transaction.put(used);
    job.commit(transaction.put(Mapping{job.new_serial(), owner.serial, vdisk.serial, lun}));
    return lun;
}

Mapping mapping_between(const Configuration& config, const Object& owner, const Vdisk& vdisk) {
    const Host* host = config.hosts.find(owner.serial);
    for (const Mapping& mapping : config.mappings_to(vdisk)) {
        if (mapping.owner == owner.serial) return mapping;
        if (host != nullptr && mapping.owner == host->cluster)
            throw Refusal(Code::not_mapped,
                          "The host {} has {} from its cluster {}; use rmvolumehostclustermap", owner.name,
                          vdisk.name, owner_of(config, mapping).name);
    }
    throw Refusal(Code::not_mapped, "The vdisk {} is not mapped to {}", vdisk.name, owner.name);
}

Reply unmap_vdisk(Job& job, const Object& owner, const Arguments& arguments) {
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const Mapping mapping = mapping_between(job.config, job.use(owner), vdisk);
    commit_revocation(job, Transaction().erase(mapping), {vdisk.io_group()});
    return {};
}

const Host& given_host(const Job& job, const Arguments& arguments) {
    return job.config.hosts.named(arguments.text("host"));
}

const HostCluster& given_cluster(const Job& job, const Arguments& arguments) {
    return job.config.host_clusters.named(arguments.text("hostcluster"));
}

Reply mkvdiskhostmap(Job& job, const Arguments& arguments) {
    return Reply::created("Virtual Disk to Host map", map_vdisk(job, given_host(job, arguments), arguments));
}

Reply mkvolumehostclustermap(Job& job, const Arguments& arguments) {
    return Reply::created("Volume to Host Cluster map",
                          map_vdisk(job, given_cluster(job, arguments), arguments));
}

Reply rmvdiskhostmap(Job& job, const Arguments& arguments) {
    return unmap_vdisk(job, given_host(job, arguments), arguments);
}

Reply rmvolumehostclustermap(Job& job, const Arguments& arguments) {
    return unmap_vdisk(job, given_cluster(job, arguments), arguments);
}

// A row from the side of `subject`, which shows `other` under the two names given.
Row mapping_row(const Configuration& config, const Mapping& mapping, const Object& subject,
                const Object* other, std::string_view other_id, std::string_view other_name) {
    const HostCluster* cluster = config.host_clusters.find(mapping.owner);
    const Vdisk& vdisk = config.vdisks.at(mapping.vdisk);
    Row row;
    row.add("id", subject.id)
        .add("name", subject.name)
        .add("SCSI_id", mapping.lun)
        .add(other_id, id_text(other))
        .add(other_name, name_text(other))
        .add("vdisk_UID", uid_text(vdisk))
        .add("IO_group_id", vdisk.io_group())
        .add("IO_group_name", io_group_name(vdisk.io_group()))
        .add("mapping_type", cluster != nullptr ? "shared" : "private")
        .add("host_cluster_id", id_text(cluster))
        .add("host_cluster_name", name_text(cluster))
        .add("protocol", "scsi");
    return row;
}

Reply lsvdiskhostmap(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        for (const Mapping& mapping : job.config.mappings_to(*vdisk)) {
            std::vector<const Host*> hosts = job.config.hosts_of(mapping.owner);
            if (hosts.empty()) hosts.push_back(nullptr);  // The mapping to an empty cluster still shows.
            for (const Host* host : hosts)
                rows.push_back(mapping_row(job.config, mapping, *vdisk, host, "host_id", "host_name"));
        }
    }
    return Reply::list(std::move(rows));
}

Reply lshostvdiskmap(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    for (const Host* host : chosen(job.config.hosts, arguments))
        for (const auto& [lun, mapping] : job.config.luns_of(*host))
            rows.push_back(mapping_row(job.config, mapping, *host, &job.config.vdisks.at(mapping.vdisk),
                                       "vdisk_id", "vdisk_name"));
    return Reply::list(std::move(rows));
}

Reply lsvdiskreservation(Job& job, const Arguments& arguments) {
    std::vector<Row> rows;
    auto views =
        by_vdisk(survey_vdisks(job, arguments, Question::Topic::reservations), &Report::reservations);
    for (const Vdisk* vdisk : chosen(job.config.vdisks, arguments)) {
        if (arguments.operand() && views[vdisk->serial].owner == 0)
            throw Error("No node that serves the vdisk {} has answered; see lsnode", vdisk->name);
        const scsi::ReservationView& view = views[vdisk->serial].view;
        for (const scsi::Registrant& registrant : view.registrants) {
            const scsi::InitiatorPort& port = registrant.initiator;
            const Host* host = job.config.host_with({port.protocol, port.name});
            rows.emplace_back()
                .add("vdisk_id", vdisk->id)
                .add("vdisk_name", vdisk->name)
                .add("type", view.type)
                .add("holder", yes_no(registrant.holder))
                .add("key", fmt::format("0x{:x}", registrant.key))
                .add("host_id", id_text(host))
                .add("host_name", name_text(host))
                .add("initiator", port.name)
                .add("isid", port.protocol == scsi::Protocol::iscsi ? fmt::format("{:012x}", port.isid) : "")
                .add("target_port", registrant.relative_port);
        }
    }
    return Reply::list(std::move(rows));
}

Reply rmvdiskreservation(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.object()));
    const uint32_t owner =
        by_vdisk(survey_vdisks(job, arguments, Question::Topic::vdisks), &Report::vdisks)[vdisk.serial].owner;
    if (owner == 0)
        throw Error("No node serves the vdisk {}, so its reservations stand; see lsnode", vdisk.name);
    const Report report =
        job.ask(owner, {Question::Topic::clear_reservations, vdisk.serial}, std::chrono::seconds(30));
    if (!report.failure.empty()) throw Error("{}", report.failure);
    job.events.raise(reservations_cleared, {EventObject::Type::vdisk, vdisk.serial}, "");
    return {};
}

}  // namespace

Subject mapping_commands() {
    const Option host{"host", "HOST", "The host.", Need::required};
    const Option cluster{"hostcluster", "CLUSTER", "The host cluster.", Need::required};
    const Option lun{"scsi", "LUN", "From 0 to 16383; by default the lowest that is free."};
    const Option force{"force", "", "Even if another host has the vdisk."};
    return {"Mappings and reservations",
            {
                {"mkvdiskhostmap",
                 "Let a host see a vdisk.",
                 Role::administrator,
                 {host, lun, force},
                 {"VDISK"},
                 mkvdiskhostmap},
                {"rmvdiskhostmap",
                 "Take a vdisk from a host. It returns once the host's commands on it have ended.",
                 Role::administrator,
                 {host},
                 {"VDISK"},
                 rmvdiskhostmap},
                {"mkvolumehostclustermap",
                 "Let all the hosts of a cluster see a vdisk, at one LUN.",
                 Role::administrator,
                 {cluster, lun, force},
                 {"VDISK"},
                 mkvolumehostclustermap},
                {"rmvolumehostclustermap",
                 "Take a vdisk from a host cluster.",
                 Role::administrator,
                 {cluster},
                 {"VDISK"},
                 rmvolumehostclustermap},
                {"lsvdiskhostmap",
                 "List the hosts that see a vdisk.",
                 Role::monitor,
                 {},
                 {"VDISK", Need::optional},
                 lsvdiskhostmap},
                {"lshostvdiskmap",
                 "List the vdisks that a host sees.",
                 Role::monitor,
                 {},
                 {"HOST", Need::optional},
                 lshostvdiskmap},
                {"lsvdiskreservation",
                 "List the ports that have registered with a vdisk or reserved it.",
                 Role::monitor,
                 {},
                 {"VDISK", Need::optional},
                 lsvdiskreservation},
                {"rmvdiskreservation",
                 "Clear a vdisk's reservation and all its registrations. Use it when the holder is dead: "
                 "hosts that it "
                 "had fenced can write again.",
                 Role::administrator,
                 {},
                 {"VDISK"},
                 rmvdiskreservation,
                 Effect::running_nodes},
            }};
}

}  // namespace svc::mgmt
