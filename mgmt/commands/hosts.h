// What the commands for hosts, host clusters and mappings share.
#pragma once

#include <map>
#include <set>

#include "mgmt/job.h"

namespace svc::mgmt {

// The ports that are logged in now, each with the nodes that it is logged in to.
using Logins = std::map<scsi::HostPort, std::set<uint32_t>>;
// Ask before looking at the configuration.
Logins logged_in_ports(Job& job);
// "online" if all of `ports` are logged in, "offline" if none is, or else "degraded".
std::string_view login_status(const std::vector<scsi::HostPort>& ports, const Logins& logged_in);

// With its own mappings.
void erase_host(Transaction& transaction, const Configuration& config, const Host& host);

Reply hostsetup(Job& job, const Arguments& arguments);

}  // namespace svc::mgmt
