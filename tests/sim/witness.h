// Reads each change to the plans as an admin would: tells the oracle what has been promised of a vdisk's
// contents, and counts what has come to pass.
#pragma once

#include "tests/sim/etcd.h"
#include "tests/sim/oracle.h"
#include "vdisk/findings.h"

namespace svc::sim {

class Witness {
public:
    explicit Witness(Oracle& oracle) : oracle_(oracle) {}

    void on_update(const vdisk::Update& update);
    void on_findings(const vdisk::Findings& found) const;

private:
    void on_plan(const vdisk::Plan& old, const vdisk::Plan& plan);
    void on_copy(const vdisk::Plan& plan, const vdisk::CopyPlan& old, const vdisk::CopyPlan* copy);
    void on_flash(const vdisk::FlashPlan& old, const vdisk::FlashPlan& flash);
    void on_start_ended(const vdisk::FlashPlan& old, const vdisk::FlashPlan& flash);
    void note_who_may_stop();

    Oracle& oracle_;
    vdisk::Catalog catalog_;
    std::map<uint64_t, Instant> runs_;
    std::map<uint64_t, Instant> splits_;  // By heir.
    std::deque<Instant> others_;
    std::multimap<uint64_t, uint32_t> shrinks_;  // Vdisks, and their sweeps.
    std::set<uint64_t> once_in_sync_;            // Copies.
};

}  // namespace svc::sim
