#include "mgmt/configuration.h"

#include <algorithm>

namespace svc::mgmt {
namespace {

template <class T>
const T* find_in(const Registry<T>& registry, uint64_t serial) {
    return registry.find(serial);
}

template <class T>
const T* find_in(const std::map<uint64_t, T>& records, uint64_t serial) {
    const auto found = records.find(serial);
    return found == records.end() ? nullptr : &found->second;
}

template <class T, class Current>
void collect(std::vector<Change<T>>& changes, const Current& current,
             const std::vector<StoreChange>& records) {
    std::map<uint64_t, const StoreChange*> latest;
    for (const StoreChange& record : records)
        if (record.kind == T::kind) latest[record.key] = &record;
    for (const auto& [serial, record] : latest) {
        Change<T> change;
        if (const T* before = find_in(current, serial)) change.before = *before;
        if (record->record) change.after = parse_record<T>(*record->record);
        if (change.before || change.after) changes.push_back(std::move(change));
    }
}

template <class Key, class T>
std::vector<Change<T>> as_new(const std::map<Key, T>& records) {
    std::vector<Change<T>> changes;
    changes.reserve(records.size());
    for (const auto& [key, record] : records) changes.push_back({.after = record});
    return changes;
}

// A vdisk that has just retired is in two lists, and the one that still has it counts.
template <class T, class Plan>
void add_plans(std::map<uint64_t, std::optional<Plan>>& plans, const std::vector<Change<T>>& changes) {
    for (const auto& [before, after] : changes) {
        if (!after)
            plans.try_emplace(before->serial);
        else if (!before || before->plan != after->plan)
            plans[after->serial] = after->plan;
    }
}

}  // namespace

vdisk::Update Changes::plans() const {
    vdisk::Update update;
    add_plans(update.plans, vdisks);
    add_plans(update.plans, retirees);
    add_plans(update.flashes, flash_maps);
    return update;
}

Configuration::Configuration(Store& store) {
    const auto load = [this](const auto& records) {
        for (const auto& record : records) put(record);
    };
    for (const System& record : load_all<System>(store)) system = record;
    load(load_all<NodeProfile>(store));
    load(load_all<Mdisk>(store));
    load(load_all<Pool>(store));
    load(load_all<Vdisk>(store));
    load(load_all<Retiree>(store));
    load(load_all<Host>(store));
    load(load_all<HostCluster>(store));
    load(load_all<Mapping>(store));
    load(load_all<Throttle>(store));
    load(load_all<FlashMap>(store));
    load(load_all<FlashGroup>(store));
    load(load_all<Partnership>(store));
    load(load_all<Relationship>(store));
    load(load_all<RemoteGroup>(store));
    put_built_in_users();
    load(load_all<UserGroup>(store));
    load(load_all<User>(store));
}

// With SVC's ids.
void Configuration::put_built_in_users() {
    uint32_t id = 0;
    for (const Role role :
         {Role::security_admin, Role::administrator, Role::copy_operator, Role::service, Role::monitor}) {
        put(UserGroup{{superuser_serial + 1 + id, id, std::string(role_name(role))}, role});
        ++id;
    }
    put(User{{superuser_serial, 0, "superuser"}, superuser_serial + 1});
}

void Configuration::erase(const User& user) { is_built_in(user) ? put_built_in_users() : users.erase(user); }

// What goes is erased first, as what comes may have its id or its LUN.
template <class T>
void Configuration::enact(const std::vector<Change<T>>& changes) {
    for (const Change<T>& change : changes)
        if (!change.after) erase(*change.before);
    for (const Change<T>& change : changes)
        if (change.after) put(*change.after);
}

Changes Configuration::apply(const std::vector<StoreChange>& records) {
    std::vector<Change<NodeProfile>> changed_profiles;
    collect(changed_profiles, profiles, records);
    Changes changes;
    collect(changes.mdisks, mdisks, records);
    collect(changes.pools, pools, records);
    collect(changes.vdisks, vdisks, records);
    collect(changes.retirees, retirees, records);
    collect(changes.hosts, hosts, records);
    collect(changes.host_clusters, host_clusters, records);
    collect(changes.mappings, mappings_, records);
    collect(changes.throttles, throttles, records);
    collect(changes.flash_maps, flash_maps, records);
    collect(changes.flash_groups, flash_groups, records);
    collect(changes.partnerships, partnerships, records);
    std::vector<Change<Relationship>> changed_relationships;
    collect(changed_relationships, relationships, records);
    std::vector<Change<RemoteGroup>> changed_remote_groups;
    collect(changed_remote_groups, remote_groups, records);
    std::vector<Change<UserGroup>> changed_user_groups;
    collect(changed_user_groups, user_groups, records);
    std::vector<Change<User>> changed_users;
    collect(changed_users, users, records);
    const auto newest = std::find_if(records.rbegin(), records.rend(), [](const StoreChange& record) {
        return record.kind == System::kind && record.record;
    });
    if (newest != records.rend()) system = parse_record<System>(newest->record.value());
    enact(changed_profiles);
    enact(changes.mdisks);
    enact(changes.pools);
    enact(changes.vdisks);
    enact(changes.retirees);
    enact(changes.hosts);
    enact(changes.host_clusters);
    enact(changes.mappings);
    enact(changes.throttles);
    enact(changes.flash_maps);
    enact(changes.flash_groups);
    enact(changes.partnerships);
    enact(changed_relationships);
    enact(changed_remote_groups);
    enact(changed_user_groups);
    enact(changed_users);
    return changes;
}

Changes Configuration::everything() const {
    return {as_new(mdisks.by_id()),      as_new(pools.by_id()),
            as_new(vdisks.by_id()),      as_new(retirees),
            as_new(hosts.by_id()),       as_new(host_clusters.by_id()),
            as_new(mappings_),           as_new(throttles.by_id()),
            as_new(flash_maps.by_id()),  as_new(flash_groups.by_id()),
            as_new(partnerships.by_id())};
}

void Configuration::put(const Mdisk& mdisk) {
    if (const Mdisk* before = mdisks.find(mdisk.serial)) pool_mdisks_.erase({before->pool, before->id});
    pool_mdisks_.emplace(mdisk.pool, mdisk.id);
    unreleased_mdisks.erase(mdisk.serial);
    if (mdisk.awaits_release()) unreleased_mdisks.insert(mdisk.serial);
    emptying_mdisks.erase(mdisk.serial);
    if (mdisk.emptying) emptying_mdisks.insert(mdisk.serial);
    mdisks.put(mdisk);
}

void Configuration::erase(const Mdisk& mdisk) {
    pool_mdisks_.erase({mdisk.pool, mdisk.id});
    unreleased_mdisks.erase(mdisk.serial);
    emptying_mdisks.erase(mdisk.serial);
    mdisks.erase(mdisk);
}

void Configuration::unindex(const Vdisk& vdisk) {
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies) pool_vdisks_.erase({copy.pool, vdisk.id});
    moving_vdisks.erase(vdisk.serial);
    discarded_vdisks.erase(vdisk.serial);
    --vdisks_by_node_.at(vdisk.node);
}

void Configuration::put(const Vdisk& vdisk) {
    if (const Vdisk* before = vdisks.find(vdisk.serial)) unindex(*before);
    for (const vdisk::CopyPlan& copy : vdisk.plan.copies) pool_vdisks_.emplace(copy.pool, vdisk.id);
    if (vdisk.moving_to != 0) moving_vdisks.insert(vdisk.serial);
    if (vdisk.discarded) discarded_vdisks.insert(vdisk.serial);
    ++vdisks_by_node_.at(vdisk.node);
    vdisks.put(vdisk);
}

void Configuration::erase(const Vdisk& vdisk) {
    unindex(vdisk);
    vdisks.erase(vdisk);
}

void Configuration::put(const Retiree& retiree) {
    if (const Retiree* before = find_in(retirees, retiree.serial)) erase(Retiree(*before));
    retirees[retiree.serial] = retiree;
    for (const uint64_t mdisk : retiree.plan.mdisks()) retiree_mdisks_.insert(mdisk);
}

void Configuration::erase(const Retiree& retiree) {
    for (const uint64_t mdisk : retiree.plan.mdisks()) retiree_mdisks_.erase(retiree_mdisks_.find(mdisk));
    retirees.erase(retiree.serial);
}

void Configuration::unindex(const Host& host) {
    cluster_hosts_.erase({host.cluster, host.id});
    // Among many changes at once, another host may have the port already.
    for (const scsi::HostPort& port : host.ports)
        if (const auto owner = port_owners_.find(port); owner->second == host.serial)
            port_owners_.erase(owner);
}

void Configuration::put(const Host& host) {
    if (const Host* before = hosts.find(host.serial)) unindex(*before);
    cluster_hosts_.emplace(host.cluster, host.id);
    for (const scsi::HostPort& port : host.ports) port_owners_[port] = host.serial;
    hosts.put(host);
}

void Configuration::erase(const Host& host) {
    unindex(host);
    hosts.erase(host);
}

void Configuration::put(const Mapping& mapping) {
    mappings_[mapping.serial] = mapping;
    luns_by_owner_[mapping.owner][mapping.lun] = mapping;
    mappings_by_vdisk_[mapping.vdisk][mapping.owner] = mapping;
}

void Configuration::erase(const Mapping& mapping) {
    const auto erase_from = [](auto& tables, uint64_t outer, auto inner) {
        tables.at(outer).erase(inner);
        if (tables.at(outer).empty()) tables.erase(outer);
    };
    erase_from(luns_by_owner_, mapping.owner, mapping.lun);
    erase_from(mappings_by_vdisk_, mapping.vdisk, mapping.owner);
    mappings_.erase(mapping.serial);
}

void Configuration::put(const Throttle& throttle) {
    throttle_by_target_[throttle.target] = throttle.serial;
    throttles.put(throttle);
}

void Configuration::erase(const Throttle& throttle) {
    throttle_by_target_.erase(throttle.target);
    throttles.erase(throttle);
}

void Configuration::put(const Relationship& relationship) {
    relationship_by_key_[relationship.key] = relationship.serial;
    relationships.put(relationship);
}

void Configuration::erase(const Relationship& relationship) {
    relationship_by_key_.erase(relationship.key);
    relationships.erase(relationship);
}

const Partnership* Configuration::partnership_with(uint64_t partner_system) const {
    for (const auto& [id, partnership] : partnerships.by_id())
        if (partnership.system == partner_system) return &partnership;
    return nullptr;
}

const Relationship* Configuration::relationship_with(uint64_t key) const {
    const uint64_t* serial = find_in(relationship_by_key_, key);
    return serial != nullptr ? &relationships.at(*serial) : nullptr;
}

const RemoteGroup* Configuration::remote_group_with(uint64_t key) const {
    for (const auto& [id, group] : remote_groups.by_id())
        if (group.key == key) return &group;
    return nullptr;
}

const Throttle* Configuration::throttle_of(uint64_t target) const {
    const uint64_t* serial = find_in(throttle_by_target_, target);
    return serial != nullptr ? &throttles.at(*serial) : nullptr;
}

void Configuration::drop_orphaned_throttles(std::vector<StoreChange>& records) const {
    constexpr std::array targets{Vdisk::kind, Host::kind, HostCluster::kind, Pool::kind};
    std::vector<StoreChange> removals;
    for (const StoreChange& record : records)
        if (!record.record && std::ranges::count(targets, record.kind) > 0)
            if (const Throttle* throttle = throttle_of(record.key))
                removals.push_back({Throttle::kind, throttle->serial});
    records.insert(records.end(), removals.begin(), removals.end());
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

const Mapping* Configuration::mapping_at(const Host& host, uint32_t lun) const {
    for (const uint64_t owner : {host.serial, host.cluster})
        if (const LunTable& luns = mappings_of(owner); luns.contains(lun)) return &luns.at(lun);
    return nullptr;
}

const Vdisk* Configuration::vdisk_or_retiree(uint64_t serial) const {
    if (const Vdisk* vdisk = vdisks.find(serial)) return vdisk;
    return find_in(retirees, serial);
}

}  // namespace svc::mgmt
