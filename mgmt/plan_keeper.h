// Keeps the plans up with what this node's vdisks report, and watches how full they and the pools are. Writes
// wait for it, so it has a thread of its own, and never waits for a disk of the back end.
#pragma once

#include <atomic>
#include <set>

#include "mgmt/worker.h"

namespace svc::mgmt {

class Job;
class Node;

class PlanKeeper {
public:
    explicit PlanKeeper(Node& node);

    void start() { worker_.start(); }
    void stop() { worker_.stop(); }
    // For any thread.
    void note_findings();
    // With the node's lock, after each change.
    void review_pools();

private:
    void do_round();
    void answer_findings(Job& job);
    void remove_emptied_mdisks(Job& job);
    void review_thin_copies(Job& job);

    Node& node_;
    std::atomic<bool> findings_due_ = false;
    std::chrono::steady_clock::time_point next_review_;
    std::set<uint64_t> low_pools_;
    std::set<uint64_t> warned_pools_;
    std::set<uint64_t> warned_vdisks_;
    Worker worker_;
};

}  // namespace svc::mgmt
