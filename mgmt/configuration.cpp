#include "mgmt/configuration.h"

namespace svc::mgmt {

template <class T>
void Configuration::load(Store& store) {
    for (const T& record : load_all<T>(store)) put(record);
}

Configuration::Configuration(Store& store) {
    load<System>(store);
    load<Mdisk>(store);
    load<Pool>(store);
    load<Vdisk>(store);
    load<Host>(store);
    load<HostCluster>(store);
    load<Mapping>(store);
}

void Configuration::put(const Mdisk& mdisk) {
    if (const Mdisk* before = mdisks.find(mdisk.serial)) pool_mdisks_.erase({before->pool, before->id});
    pool_mdisks_.emplace(mdisk.pool, mdisk.id);
    mdisks.put(mdisk);
}

void Configuration::erase(const Mdisk& mdisk) {
    pool_mdisks_.erase({mdisk.pool, mdisk.id});
    mdisks.erase(mdisk);
}

void Configuration::put(const Vdisk& vdisk) {
    if (const Vdisk* before = vdisks.find(vdisk.serial)) pool_vdisks_.erase({before->pool, before->id});
    pool_vdisks_.emplace(vdisk.pool, vdisk.id);
    vdisks.put(vdisk);
}

void Configuration::erase(const Vdisk& vdisk) {
    pool_vdisks_.erase({vdisk.pool, vdisk.id});
    mappings_by_vdisk_.erase(vdisk.serial);
    vdisks.erase(vdisk);
}

void Configuration::put(const Host& host) {
    if (const Host* before = hosts.find(host.serial)) {
        cluster_hosts_.erase({before->cluster, before->id});
        for (const scsi::HostPort& port : before->ports) port_owners_.erase(port);
    }
    cluster_hosts_.emplace(host.cluster, host.id);
    for (const scsi::HostPort& port : host.ports) port_owners_[port] = host.serial;
    hosts.put(host);
}

void Configuration::erase(const Host& host) {
    cluster_hosts_.erase({host.cluster, host.id});
    for (const scsi::HostPort& port : host.ports) port_owners_.erase(port);
    hosts.erase(host);
}

void Configuration::put(const Mapping& mapping) {
    luns_by_owner_[mapping.owner][mapping.lun] = mapping;
    mappings_by_vdisk_[mapping.vdisk][mapping.owner] = mapping;
}

void Configuration::erase(const Mapping& mapping) {
    LunTable& luns = luns_by_owner_.at(mapping.owner);
    luns.erase(mapping.lun);
    if (luns.empty()) luns_by_owner_.erase(mapping.owner);
    mappings_by_vdisk_.at(mapping.vdisk).erase(mapping.owner);
}

template <class T>
std::vector<const T*> Configuration::members(const Registry<T>& registry,
                                             const std::set<std::pair<uint64_t, uint32_t>>& index,
                                             uint64_t group) const {
    std::vector<const T*> found;
    for (auto entry = index.lower_bound({group, 0}); entry != index.end() && entry->first == group; ++entry)
        found.push_back(&registry.by_id().at(entry->second));
    return found;
}

std::vector<const Mdisk*> Configuration::mdisks_of(const Pool& pool) const {
    return members(mdisks, pool_mdisks_, pool.serial);
}

std::vector<const Vdisk*> Configuration::vdisks_of(const Pool& pool) const {
    return members(vdisks, pool_vdisks_, pool.serial);
}

std::vector<const Host*> Configuration::hosts_of(uint64_t owner) const {
    if (const Host* host = hosts.find(owner)) return {host};
    return members(hosts, cluster_hosts_, owner);
}

const Host* Configuration::host_with(const scsi::HostPort& port) const {
    const auto owner = port_owners_.find(port);
    return owner == port_owners_.end() ? nullptr : &hosts.at(owner->second);
}

const LunTable& Configuration::mappings_of(uint64_t owner) const {
    static const LunTable none;
    const auto found = luns_by_owner_.find(owner);
    return found == luns_by_owner_.end() ? none : found->second;
}

std::vector<Mapping> Configuration::mappings_to(const Vdisk& vdisk) const {
    std::vector<Mapping> mappings;
    if (const auto found = mappings_by_vdisk_.find(vdisk.serial); found != mappings_by_vdisk_.end())
        for (const auto& [owner, mapping] : found->second) mappings.push_back(mapping);
    return mappings;
}

LunTable Configuration::luns_of(const Host& host) const {
    LunTable luns = mappings_of(host.serial);
    const LunTable& shared = mappings_of(host.cluster);
    luns.insert(shared.begin(), shared.end());
    return luns;
}

}  // namespace svc::mgmt
