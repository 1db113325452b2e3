// The system's objects as the store has them, with the indexes that commands need. Only a committed
// transaction changes it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "mgmt/records.h"
#include "mgmt/registry.h"
#include "mgmt/store.h"

namespace svc::mgmt {

inline constexpr size_t max_pools = 1024;
inline constexpr size_t max_vdisks = 10'000;
inline constexpr size_t max_hosts = 2048;
inline constexpr size_t max_host_clusters = 512;
inline constexpr size_t max_ports_per_host = 32;
inline constexpr size_t max_luns_per_host = 2048;

using LunTable = std::map<uint32_t, Mapping>;

class Configuration {
public:
    // An empty store gives an empty configuration, whose system has the id 0.
    explicit Configuration(Store& store);

    void put(const System& record) { system = record; }
    void put(const Mdisk& mdisk);
    void put(const Pool& pool) { pools.put(pool); }
    void put(const Vdisk& vdisk);
    void put(const Host& host);
    void put(const HostCluster& cluster) { host_clusters.put(cluster); }
    void put(const Mapping& mapping);
    void erase(const Mdisk& mdisk);
    void erase(const Pool& pool) { pools.erase(pool); }
    void erase(const Vdisk& vdisk);
    void erase(const Host& host);
    void erase(const HostCluster& cluster) { host_clusters.erase(cluster); }
    void erase(const Mapping& mapping);

    // Each in the order of their ids.
    std::vector<const Mdisk*> mdisks_of(const Pool& pool) const;
    std::vector<const Vdisk*> vdisks_of(const Pool& pool) const;
    // The members of a host cluster; or, for a host's serial, that host.
    std::vector<const Host*> hosts_of(uint64_t owner) const;

    const Host* host_with(const scsi::HostPort& port) const;
    // Those of one host or host cluster, without what a host has from its cluster.
    const LunTable& mappings_of(uint64_t owner) const;
    std::vector<Mapping> mappings_to(const Vdisk& vdisk) const;
    // All that a host sees.
    LunTable luns_of(const Host& host) const;

    System system;
    Registry<Mdisk> mdisks{"mdisk", "mdisk", backend::max_mdisks};
    Registry<Pool> pools{"pool", "mdiskgrp", max_pools};
    Registry<Vdisk> vdisks{"vdisk", "vdisk", max_vdisks};
    Registry<Host> hosts{"host", "host", max_hosts};
    Registry<HostCluster> host_clusters{"host cluster", "hostcluster", max_host_clusters};

private:
    template <class T>
    void load(Store& store);
    template <class T>
    std::vector<const T*> members(const Registry<T>& registry,
                                  const std::set<std::pair<uint64_t, uint32_t>>& index, uint64_t group) const;

    // The serial of a pool or host cluster, and the id of a member.
    std::set<std::pair<uint64_t, uint32_t>> pool_mdisks_, pool_vdisks_, cluster_hosts_;
    std::map<scsi::HostPort, uint64_t> port_owners_;
    std::map<uint64_t, LunTable> luns_by_owner_;
    std::map<uint64_t, std::map<uint64_t, Mapping>> mappings_by_vdisk_;  // Then by owner.
};

// All that one command changes.
struct Transaction {
    template <class T>
    Transaction& put(const T& record) {
        changes.push_back(mgmt::put(record));
        steps.emplace_back([record](Configuration& configuration) { configuration.put(record); });
        if constexpr (std::is_base_of_v<Object, T>) named.push_back(record);
        return *this;
    }

    template <class T>
    Transaction& erase(const T& record) {
        changes.push_back({T::kind, record.serial});
        steps.emplace_back([record](Configuration& configuration) { configuration.erase(record); });
        if constexpr (std::is_base_of_v<Object, T>) removed.push_back(record.serial);
        return *this;
    }

    std::optional<System> system;  // If it changes by more than its counters.
    std::vector<StoreChange> changes;
    std::vector<std::function<void(Configuration&)>> steps;
    std::vector<Object> named;
    std::vector<uint64_t> removed;
};

}  // namespace svc::mgmt
