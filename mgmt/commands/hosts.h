// What the commands for hosts, host clusters and mappings share.
#pragma once

#include <map>
#include <set>

#include "mgmt/job.h"

namespace svc::mgmt {

// The ports that have a login now.
std::set<scsi::HostPort> logged_in_ports(Job& job);
// "online" if all of `ports` are logged in, "offline" if none is, or else "degraded".
std::string_view login_status(const std::vector<scsi::HostPort>& ports,
                              const std::set<scsi::HostPort>& logged_in);

// Erases a host and its own mappings; once that is committed, call `remove_host` on the shard.
void erase_host(Transaction& transaction, const Configuration& config, const Host& host);

Reply hostsetup(Job& job, const Arguments& arguments);

}  // namespace svc::mgmt
