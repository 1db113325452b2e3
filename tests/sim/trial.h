// One seed from start to end.
#pragma once

#include "tests/sim/audit.h"

namespace svc::sim {

// Each of these ends the process if a check fails.
class Trial {
public:
    // Starts the nodes, and waits until they are a pair, or the single one serves.
    Trial(const Plan& plan, const std::string& folder);

    void run_faults();
    // As an admin would, it recovers vdisks meanwhile, and gives up the cache of a node that is gone for
    // good.
    void await_rest();
    // Until no copying or moving is left.
    void await_work();
    uint32_t any_path() const;
    // With no fault in force, waits until all is well again, and checks all that there is to check.
    void finish();
    // Of pages and, as it removes every vdisk, of space.
    void check_leaks();

    Site site;

private:
    void await(const char* what, const std::function<bool()>& condition);

    void lose_a_node();
    void check_service();
    void await_drain();
    void check_unmapping(const vdisk::Plan& plan);
    void remove_all();
    void check_pools();

    std::array<Pools, 2> pools_;
};

}  // namespace svc::sim
