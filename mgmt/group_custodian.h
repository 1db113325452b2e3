// The custodian of a node in a cluster: its member of the I/O group, the link to the partner, and the watch
// that tells admins and other nodes how the two are doing.
#pragma once

#include "drivers/fabric/partner_link.h"
#include "mgmt/cluster/cluster.h"
#include "mgmt/custodian.h"
#include "mgmt/volumes.h"

namespace svc::mgmt {

// What lsnode calls it.
std::string_view status_text(group::Standing standing);

class GroupCustodian final : public Custodian {
public:
    struct Surroundings {
        Reactor& reactor;
        cluster::Cluster& cluster;
        group::Environment& environment;
        Lease& lease;
        Volumes& volumes;
        cache::CacheMemory& memory;
        scsi::StateStore& local_states;
    };

    // Opens the volumes' cache too. Throws Error.
    GroupCustodian(const Surroundings& surroundings, const Settings& settings, group::States stored);

    group::Member& member() { return *member_; }
    fabric::PartnerLink& link() { return link_; }
    void start();
    // Nothing if the cluster has no such node.
    void set_partner(std::optional<SocketAddress> address);

    void add_vdisk(group::VdiskConfig config) override { member_->add_vdisk(std::move(config)); }
    void set_preferred_node(uint64_t serial, uint32_t node) override {
        member_->set_preferred_node(serial, node);
    }
    void retire_vdisk(uint64_t serial, bool keep_data) override { member_->retire_vdisk(serial, keep_data); }
    void remove_vdisk(uint64_t serial, std::function<void()> done) override {
        member_->remove_vdisk(serial, std::move(done));
    }
    uint32_t owner_of(uint64_t serial) const override { return member_->owner_of(serial); }
    uint64_t copies_of(uint64_t serial) const override;

private:
    // An alert for a condition that lasts.
    struct Alarm {
        const EventKind& kind;
        std::optional<Nanos> since;
        bool raised = false;
    };

    void watch();
    void update(Alarm& alarm, bool holds);

    Shard& shard_;
    cluster::Cluster& cluster_;
    Volumes& volumes_;
    fabric::PartnerLink link_;
    std::optional<group::Member> member_;
    bool has_partner_ = false;

    Timer watch_timer_;
    std::optional<group::Standing> standing_;  // As published.
    std::string detail_;
    Alarm unpaired_;
    Alarm waiting_;
};

}  // namespace svc::mgmt
