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

// The I/O groups of the vdisks that a host or host cluster sees.
std::set<uint32_t> groups_seen_by(const Configuration& config, uint64_t owner);
// Commits what takes vdisks of these groups from hosts. Throws Error, with the change stored, if one of their
// nodes may still be serving without knowing of it: the admin must not give the vdisks to another host yet.
void commit_revocation(Job& job, Transaction transaction, const std::set<uint32_t>& io_groups);

Reply hostsetup(Job& job, const Arguments& arguments);

}  // namespace svc::mgmt
