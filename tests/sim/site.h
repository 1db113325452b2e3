// All that one seed simulates.
#pragma once

#include "tests/sim/admin.h"
#include "tests/sim/array.h"
#include "tests/sim/hosts.h"
#include "tests/sim/machine.h"
#include "tests/sim/storage_admin.h"
#include "tests/sim/wire.h"

namespace svc::sim {

struct Site {
    // The machines keep their files in `folder`.
    Site(const Plan& drawn, const std::string& folder);

    Machine& machine(uint32_t node) { return machines[place_of(node)]; }
    // Every node that is not retired is online and has the vdisks that it should, and no command is under
    // way.
    bool at_rest();
    // Once it is.
    Node& owner_of(uint64_t vdisk);
    std::string describe();

    const Plan plan;
    Oracle oracle;
    Deeds deeds{plan};
    Array array{plan, oracle, deeds};
    Wire wire{plan};
    Etcd etcd{plan};
    Management management{*this};
    Admin admin{*this};
    StorageAdmin storage_admin{*this};
    Hosts hosts{*this};
    std::array<Machine, 2> machines;
    // No node, link or disk has had a fault yet, so no command may fail.
    bool healthy = false;
    uint32_t excused_node = 0;  // But for those sent to this one.
    // A node's layers are about to hold a cache, or to store their marks.
    std::function<void(uint32_t node)> on_layer_step = [](uint32_t) {};
};

}  // namespace svc::sim
