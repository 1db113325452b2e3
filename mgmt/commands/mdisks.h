// What the commands for mdisks, pools and vdisks share.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

inline constexpr std::string_view mdisk_tier = "tier_enterprise";

// Takes up new disks, and forgets unmanaged ones that are gone if `forget_absent`.
void detect_mdisks(Job& job, bool forget_absent);

struct MdiskView {
    const Mdisk* mdisk;
    backend::MdiskStatus status;
};

std::vector<MdiskView> with_status(Job& job, const std::vector<const Mdisk*>& mdisks);
// Takes an mdisk that is unmanaged and online, or refuses.
MdiskView take_unmanaged(Job& job, const std::string& name);

// Call it just before writing to a disk: the cluster's lock lapses when etcd is lost, and another node may
// then have taken the disk. Throws as `commit` does.
void check_lock(Job& job);

// A copy to commit. The disk itself is handed back by `release_idle_mdisks`, once no retiree lies on it.
Mdisk as_unmanaged(Mdisk mdisk);
// Leaves out those that another command has claimed. It takes the cluster's lock if it finds any.
void release_idle_mdisks(Job& job);
// For disks that a command took and could not commit. Never throws: a failure is only logged.
void release(Job& job, const std::vector<Mdisk>& mdisks);

}  // namespace svc::mgmt
