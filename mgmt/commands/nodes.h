// What the commands that name nodes and I/O groups share.
#pragma once

#include "mgmt/job.h"

namespace svc::mgmt {

using cluster::NodeInfo;

// These two take a name or an id, and throw Refusal.
NodeInfo node_named(const Job& job, std::string_view typed, Code if_missing = Code::unsuitable_object);
uint32_t io_group_named(const Job& job, std::string_view typed, Code if_missing = Code::unsuitable_object);
// The one that a listing names, or all.
std::vector<NodeInfo> chosen_nodes(const Job& job, const Arguments& arguments);
// Those that have nodes or vdisks.
std::set<uint32_t> io_groups(const Job& job);

// The node that -node and -iogrp leave, or among several the one with the fewest vdisks.
uint32_t choose_node(const Job& job, const Arguments& arguments);

// If the group waits for the cache of a node that is away, gives that up, and says so. It needs the lock.
bool abandon_absent_nodes(Job& job, uint32_t io_group);

// Empty if the system is as it should be.
std::vector<std::string> cluster_troubles(const Job& job);

std::vector<Command> node_listings();

}  // namespace svc::mgmt
