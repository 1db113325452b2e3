// Keeps etcd's history short. Compaction is for all of an etcd, so it is left to the admin where that has
// other users.
#pragma once

#include "mgmt/cluster/layout.h"

namespace svc::cluster {

class Compactor {
public:
    explicit Compactor(Etcd& etcd) : etcd_(etcd) {}

    void note_revision(uint64_t revision);

private:
    bool has_other_users();

    Etcd& etcd_;
    uint64_t considered_ = 0;
    bool has_warned_ = false;
};

}  // namespace svc::cluster
