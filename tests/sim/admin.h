// The commands that change the configuration, and what the cluster does about a node's reports.
#pragma once

#include "mgmt/group/environment.h"
#include "tests/sim/etcd.h"
#include "vdisk/allocator.h"

namespace svc::sim {

struct Site;

inline uint64_t pool_of(const Plan& plan, uint64_t number) { return 1 + (number - 1) % plan.pools; }
vdisk::MdiskLayout mdisk_layout(const Plan& plan);

// The first vdisk of each pool is never removed, so that the pools' shares of a cache stay the same.
class Admin {
public:
    explicit Admin(Site& site);

    // Each picks its vdisk, and does nothing if there is none to pick.
    void create();
    void remove();
    void move_out_and_back();
    void expand();
    void change_preferred_node();

    void recover_vdisks();
    // Gives up the cache of a node that is down, if its partner can go on in no other way.
    void abandon(uint32_t node);
    // rmnode, and a new machine in its place; if the node is down, and no reservation is lost by that.
    void replace(uint32_t node);

    void record_loss(const group::Loss& loss);
    void on_released(uint64_t serial, uint64_t tenure, const std::vector<std::byte>& state);

    // No vdisk is corrupt, or on its way out of the group or back.
    bool idle() const;

private:
    const VdiskRecord* pick(bool to_retire) const;
    void put(const VdiskRecord& record);
    void give_up(uint32_t node);

    Site& site_;
    std::map<uint64_t, vdisk::Allocator> allocators_;
    uint64_t next_serial_ = 1;
    uint32_t away_ = 0;
};

}  // namespace svc::sim
