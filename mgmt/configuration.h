// The system's objects as the store has them, with the indexes that commands need. Only a committed
// transaction changes it.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "mgmt/records.h"
#include "mgmt/registry.h"
#include "mgmt/store.h"

namespace svc::mgmt {

inline constexpr uint32_t max_nodes = 2 * group::max_groups;
inline constexpr size_t max_pools = 1024;
inline constexpr size_t max_vdisks = 10'000;
inline constexpr size_t max_flash_maps = 10'000;
inline constexpr size_t max_flash_groups = 500;
inline constexpr size_t max_partnerships = 8;
inline constexpr size_t max_relationships = 2048;
inline constexpr size_t max_remote_groups = 256;
inline constexpr size_t max_relationships_per_group = 256;
inline constexpr size_t max_hosts = 2048;
inline constexpr size_t max_host_clusters = 512;
inline constexpr size_t max_throttles = max_vdisks + max_hosts + max_host_clusters + max_pools;
inline constexpr size_t max_users = 400;
inline constexpr size_t max_user_groups = 256;
inline constexpr size_t max_ports_per_host = 32;
inline constexpr size_t max_luns_per_host = 2048;

using LunTable = std::map<uint32_t, Mapping>;

// One of the two is there at least.
template <class T>
struct Change {
    const T& either() const { return after ? *after : *before; }

    std::optional<T> before;
    std::optional<T> after;
};

// The net effect of any number of transactions.
struct Changes {
    // The plans of the vdisks, retirees and mappings, as far as they differ.
    vdisk::Update plans() const;

    std::vector<Change<Mdisk>> mdisks;
    std::vector<Change<Pool>> pools;
    std::vector<Change<Vdisk>> vdisks;
    std::vector<Change<Retiree>> retirees;
    std::vector<Change<Host>> hosts;
    std::vector<Change<HostCluster>> host_clusters;
    std::vector<Change<Mapping>> mappings;
    std::vector<Change<Throttle>> throttles;
    std::vector<Change<FlashMap>> flash_maps;
    std::vector<Change<FlashGroup>> flash_groups;
    std::vector<Change<Partnership>> partnerships;
};

class Configuration {
public:
    // Of record. A cluster's nodes share these, and no others.
    static constexpr std::array kinds{
        System::kind,    NodeProfile::kind, Mdisk::kind,       Pool::kind,         Vdisk::kind,
        Retiree::kind,   Host::kind,        HostCluster::kind, Mapping::kind,      Throttle::kind,
        FlashMap::kind,  FlashGroup::kind,  Partnership::kind, Relationship::kind, RemoteGroup::kind,
        UserGroup::kind, User::kind};

    // An empty store gives an empty configuration, whose system has the id 0.
    explicit Configuration(Store& store);

    // Takes whole transactions, in their order, and ignores kinds of record that are not its own. Throws
    // Error for a damaged record, and then nothing has changed.
    Changes apply(const std::vector<StoreChange>& records);
    // What would make it from nothing.
    Changes everything() const;

    // Each in the order of their ids.
    std::vector<const Mdisk*> mdisks_of(const Pool& pool) const;
    std::vector<const Vdisk*> vdisks_of(const Pool& pool) const;  // With any copy there.
    // The members of a host cluster; or, for a host's serial, that host.
    std::vector<const Host*> hosts_of(uint64_t owner) const;

    const Host* host_with(const scsi::HostPort& port) const;
    // Those of one host or host cluster, without what a host has from its cluster.
    const LunTable& mappings_of(uint64_t owner) const;
    std::vector<Mapping> mappings_to(const Vdisk& vdisk) const;
    // All that a host sees.
    LunTable luns_of(const Host& host) const;

    // Null if the host has none there.
    const Mapping* mapping_at(const Host& host, uint32_t lun) const;

    // Null if that vdisk, host, host cluster or pool has none.
    const Throttle* throttle_of(uint64_t target) const;
    // Adds the removal of the throttles whose objects these records remove.
    void drop_orphaned_throttles(std::vector<StoreChange>& records) const;

    // Each is null if there is none.
    const Partnership* partnership_with(uint64_t partner_system) const;
    const Relationship* relationship_with(uint64_t key) const;
    const RemoteGroup* remote_group_with(uint64_t key) const;

    // Removed or not; null once it has been released.
    const Vdisk* vdisk_or_retiree(uint64_t serial) const;
    bool has_retiree_on(uint64_t mdisk) const { return retiree_mdisks_.contains(mdisk); }
    size_t vdisks_preferring(uint32_t node) const { return vdisks_by_node_.at(node); }
    size_t vdisks_in(uint32_t io_group) const {
        return vdisks_preferring(group::node_id_at(io_group, 0)) +
               vdisks_preferring(group::node_id_at(io_group, 1));
    }

    System system;
    std::map<uint64_t, NodeProfile> profiles;
    std::map<uint64_t, Retiree> retirees;
    std::set<uint64_t> moving_vdisks;
    std::set<uint64_t> discarded_vdisks;
    std::set<uint64_t> unreleased_mdisks;
    std::set<uint64_t> emptying_mdisks;
    Registry<Mdisk> mdisks{"mdisk", "mdisk", backend::max_mdisks};
    Registry<Pool> pools{"pool", "mdiskgrp", max_pools};
    Registry<Vdisk> vdisks{"vdisk", "vdisk", max_vdisks};
    Registry<FlashMap> flash_maps{"FlashCopy mapping", "fcmap", max_flash_maps};
    Registry<FlashGroup> flash_groups{"consistency group", "fccstgrp", max_flash_groups, 1};
    Registry<Partnership> partnerships{"partnership", "partner", max_partnerships};
    Registry<Relationship> relationships{"relationship", "rcrel", max_relationships};
    Registry<RemoteGroup> remote_groups{"remote copy consistency group", "rccstgrp", max_remote_groups};
    Registry<Host> hosts{"host", "host", max_hosts};
    Registry<HostCluster> host_clusters{"host cluster", "hostcluster", max_host_clusters};
    Registry<Throttle> throttles{"throttle", "throttle", max_throttles};
    Registry<UserGroup> user_groups{"user group", "usergrp", max_user_groups};
    Registry<User> users{"user", "user", max_users};

private:
    void put(const NodeProfile& profile) { profiles[profile.serial] = profile; }
    void put(const Mdisk& mdisk);
    void put(const Pool& pool) { pools.put(pool); }
    void put(const Vdisk& vdisk);
    void put(const Retiree& retiree);
    void put(const FlashMap& map) { flash_maps.put(map); }
    void put(const FlashGroup& group) { flash_groups.put(group); }
    void put(const Partnership& partnership) { partnerships.put(partnership); }
    void put(const Relationship& relationship);
    void put(const RemoteGroup& group) { remote_groups.put(group); }
    void put(const Host& host);
    void put(const HostCluster& cluster) { host_clusters.put(cluster); }
    void put(const Mapping& mapping);
    void put(const Throttle& throttle);
    void put(const UserGroup& group) { user_groups.put(group); }
    void put(const User& user) { users.put(user); }
    void put_built_in_users();
    void erase(const NodeProfile& profile) { profiles.erase(profile.serial); }
    void erase(const Mdisk& mdisk);
    void erase(const Pool& pool) { pools.erase(pool); }
    void erase(const Vdisk& vdisk);
    void erase(const Retiree& retiree);
    void erase(const FlashMap& map) { flash_maps.erase(map); }
    void erase(const FlashGroup& group) { flash_groups.erase(group); }
    void erase(const Partnership& partnership) { partnerships.erase(partnership); }
    void erase(const Relationship& relationship);
    void erase(const RemoteGroup& group) { remote_groups.erase(group); }
    void erase(const Host& host);
    void erase(const HostCluster& cluster) { host_clusters.erase(cluster); }
    void erase(const Mapping& mapping);
    void erase(const Throttle& throttle);
    void erase(const UserGroup& group) { user_groups.erase(group); }
    void erase(const User& user);
    void unindex(const Vdisk& vdisk);
    void unindex(const Host& host);

    template <class T>
    void enact(const std::vector<Change<T>>& changes);
    template <class T>
    std::vector<const T*> members(const Registry<T>& registry,
                                  const std::set<std::pair<uint64_t, uint32_t>>& index, uint64_t group) const;

    // The serial of a pool or host cluster, and the id of a member.
    std::set<std::pair<uint64_t, uint32_t>> pool_mdisks_, pool_vdisks_, cluster_hosts_;
    std::map<scsi::HostPort, uint64_t> port_owners_;
    std::map<uint64_t, uint64_t> throttle_by_target_;
    std::map<uint64_t, uint64_t> relationship_by_key_;
    std::multiset<uint64_t> retiree_mdisks_;
    std::array<size_t, max_nodes + 1> vdisks_by_node_{};
    std::map<uint64_t, Mapping> mappings_;
    std::map<uint64_t, LunTable> luns_by_owner_;
    std::map<uint64_t, std::map<uint64_t, Mapping>> mappings_by_vdisk_;  // Then by owner.
};

// All that one command changes.
struct Transaction {
    template <class T>
    Transaction& put(const T& record) {
        changes.push_back(mgmt::put(record));
        return *this;
    }

    template <class T>
    Transaction& erase(const T& record) {
        changes.push_back({T::kind, record.serial});
        return *this;
    }

    std::vector<StoreChange> changes;
};

}  // namespace svc::mgmt
