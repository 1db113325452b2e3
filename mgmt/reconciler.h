// Brings all that lives on the shards in line with the configuration, whoever changed that and however much
// at once. It looks only at what the changed records touch.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "mgmt/configuration.h"
#include "mgmt/host_access.h"
#include "mgmt/throttler.h"

namespace svc::mgmt {

class Replication;

class Reconciler {
public:
    using Token = HostAccess::Token;

    struct Surroundings {
        Shards& shards;
        const Configuration& config;
        Storage& storage;
        Replication& replication;
        Homes& homes;
        scsi::Switchyard* switchyard;
    };

    Reconciler(const Surroundings& surroundings, uint32_t node, bool clustered);

    // Off the shards, while the configuration stands still. It waits for them, but for no disk or host.
    void apply(const Changes& changes, const Token& token);

private:
    struct Touched;
    using Slot = std::pair<uint64_t, uint32_t>;  // A host, and one of its LUNs.
    struct Mapped {
        uint64_t tenure;
        uint32_t home;
    };

    Touched touched_by(const Changes& changes) const;
    const Vdisk* wanted_vdisk(uint64_t serial) const;
    const Vdisk* wanted_at(const Slot& slot) const;

    void unmap_stale(const std::set<Slot>& slots, const Token& token);
    void map_missing(const std::set<Slot>& slots);
    void narrow_hosts(const std::vector<Change<Host>>& changes, const Token& token);
    void remove_released(const std::set<uint64_t>& serials);
    void update_mdisk(uint64_t serial);
    vdisk::Update own_part(const std::set<uint64_t>& vdisks, const vdisk::Update& update) const;
    void apply_plans(const std::vector<const Vdisk*>& vdisks, const vdisk::Update& update);
    void update_vdisks(const std::set<uint64_t>& serials, const vdisk::Update& update, const Token& token);
    void retire_if_leaving(Home& home, const Vdisk& vdisk) const;
    static void adjust(Home& home, const Vdisk& vdisk, const Token& token);

    Reactor& reactor_;  // The storage's.
    const Configuration& config_;
    Storage& storage_;
    Replication& replication_;
    Homes& homes_;
    HostAccess access_;
    Throttler throttler_{config_, homes_};
    const uint32_t io_group_;
    const bool clustered_;

    std::unordered_map<uint64_t, Mdisk> mdisks_;  // As the back end and the vdisks are to see them.
    std::map<Slot, Mapped> luns_;
};

}  // namespace svc::mgmt
