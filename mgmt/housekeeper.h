// Makes the changes to the configuration that no command is there to make: it records that a group has
// released a vdisk, acts for a group that has no node left, and finishes what a node that died had begun.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "mgmt/custodian.h"
#include "mgmt/records.h"
#include "mgmt/worker.h"

namespace svc::mgmt {

class Job;
class Node;

class Housekeeper {
public:
    explicit Housekeeper(Node& node);

    void start() { worker_.start(); }
    void stop() { worker_.stop(); }
    // For any thread.
    void add(Release release);
    void wake() { worker_.wake(); }
    void note_new_disks() { has_new_disks_ = true; }
    // Stores this node's ports and the disks that only it has seen, now if etcd allows, or else later.
    void introduce_node();

private:
    using Time = std::chrono::steady_clock::time_point;

    void do_round();
    void record_releases(Job& job);
    void record_node(Job& job);
    void release_orphans(Job& job, uint32_t io_group);
    bool fence_off(Job& job, const std::vector<Vdisk>& orphans);

    Node& node_;
    Inbox<Release> releases_;
    std::atomic<bool> has_new_disks_ = false;
    std::atomic<bool> introduction_due_ = false;
    std::map<uint32_t, Time> empty_since_;  // By I/O group.
    std::set<uint64_t> fenced_tenures_;
    Worker worker_;
};

}  // namespace svc::mgmt
