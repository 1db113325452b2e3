// How a blank node becomes a recovered system: `recoversystem` leaves the new database's records in a file,
// and the next start puts them in place. A crash at any point leaves the blank node or that file.
#pragma once

#include "mgmt/cluster/cluster.h"
#include "mgmt/configuration.h"
#include "mgmt/rescue/format.h"

namespace svc::mgmt::rescue {

// It has nothing that a recovery would destroy.
bool is_blank(const Configuration& config);

// The dump, if its path is not empty, is copied and left as it is.
void stage_recovery(const Settings& settings, const Records& records, const std::string& dump_path);
bool is_recovery_staged(const Settings& settings);
// With `state_dir` locked, and before anything reads the store. Throws Error.
std::unique_ptr<Store> finish_recovery(std::unique_ptr<Store> store, const Settings& settings);
// What the founder of a cluster must give etcd for the other I/O groups: the marks that it has recovered.
std::map<uint32_t, group::States> states_of_other_groups(Store& store, const Configuration& config);

}  // namespace svc::mgmt::rescue
