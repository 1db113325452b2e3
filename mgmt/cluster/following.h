// Whether etcd is still the one that a node knew, and bringing the node's copy up to it.
#pragma once

#include "mgmt/cluster/context.h"

namespace svc::cluster {

// etcd has lost what the cluster wrote to it. Only a node can put that right.
class DataLost : public Error {
public:
    DataLost(const Context& context, std::string_view how);
};

// Marks etcd as outdated for all nodes, and throws DataLost. Another node may know no better than the backup,
// and would serve from a cache that is stale.
[[noreturn]] void denounce(Context& context, const Live& live);

// `known` must date from before `live` was read. Throws DataLost or Error.
void check_etcd(Context& context, const Membership& known, const Live& live);

// Brings the copy up to `live` or beyond. It writes the copy, so one thread at a time.
void follow(Context& context, const Live& live);

// Shuts older releases out, before this one stores what they would misread. True if the keys have changed.
bool raise_layout(Context& context, const Live& live);

// Throws Expelled if the node is not on the roster that it knows.
void check_listed(const Context& context, const Membership& membership);

// How to make etcd forget the cluster.
std::string erase_command(const Context& context);

}  // namespace svc::cluster
