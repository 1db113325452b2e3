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
// Each has an answer where the owner has said nothing: from the plan, and from whether the vdisk is online.
vdisk::CopyFacts copy_facts(const VdiskFacts& facts, const vdisk::CopyPlan& copy);
// From the facts of its target.
vdisk::FlashFacts flash_facts(const VdiskFacts& facts, const vdisk::FlashPlan& flash);

}  // namespace svc::mgmt
