// What listings learn from the nodes that own vdisks.
#pragma once

#include <map>
#include <set>

#include "mgmt/job.h"

namespace svc::mgmt {

// What their owners say of these vdisks, by serial. One that no node serves is absent. Other commands run
// meanwhile, so ask before looking at the configuration.
std::map<uint64_t, VdiskFacts> facts_of(Job& job, const std::set<uint64_t>& vdisks);
std::map<uint64_t, VdiskFacts> facts_of_all(Job& job);
// What this node alone says of one vdisk of its group, or with 0 of all, whoever owns them.
std::map<uint64_t, VdiskFacts> own_facts(Job& job, uint64_t only = 0);
// Those of the I/O groups of which etcd knows that the back end has all their writes.
std::set<uint32_t> drained_among(Job& job, std::set<uint32_t> groups);
// Each has an answer where the owner has said nothing: from the plan, and from whether the vdisk is online.
vdisk::CopyFacts copy_facts(const VdiskFacts& facts, const vdisk::CopyPlan& copy);
// From the facts of its target.
vdisk::FlashFacts flash_facts(const VdiskFacts& facts, const vdisk::FlashPlan& flash);

}  // namespace svc::mgmt
