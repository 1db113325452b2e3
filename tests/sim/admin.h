// The commands that change the configuration, and what the cluster does about a node's reports.
#pragma once

#include "mgmt/group/environment.h"
#include "tests/sim/management.h"

namespace svc::sim {

struct Site;

// The first vdisk of each pool is never removed, so that the pools' shares of a cache stay the same.
class Admin {
public:
    explicit Admin(Site& site) : site_(site) {}

    // 0 if it is refused.
    uint64_t create(uint64_t sectors, const std::vector<vdisk::CopyRequest>& copies);
    void remove(uint64_t serial, bool force);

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
    uint32_t away_ = 0;
};

}  // namespace svc::sim
