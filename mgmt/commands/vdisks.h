// What the commands for vdisks and pools share.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

// With its mappings and its SCSI state.
void erase_vdisk(Transaction& transaction, const Configuration& config, const Vdisk& vdisk);
// Once that is committed: takes them from hosts, waits until none of their I/O is left, and frees their
// extents.
void tear_down(Job& job, const std::vector<Vdisk>& vdisks);

std::vector<Command> vdisk_listings();

}  // namespace svc::mgmt
