// The ways into a cluster: founding it, joining it, coming back to it, and restoring its etcd. They run
// before any other thread does, and throw Error with the reason and the way out.
#pragma once

#include "mgmt/cluster/context.h"

namespace svc::cluster {

// For a node that is no member yet.
void found_or_join(Context& context, const Options& options);

// For a member. It needs no etcd.
void check_settings(const Context& context);

// If the admin has asked for it, by a file in `state_dir`, puts back what etcd has lost.
void restore_if_asked(Context& context, const Options& options);

// Puts a member's present name and address on the roster. False if they are there already; otherwise read
// again, whether it worked or not.
bool update_roster(Context& context, const Live& live);

}  // namespace svc::cluster
