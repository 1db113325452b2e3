// A login as its transport sees it: one nexus, in front of a berth at each home. It belongs to the
// transport's shard.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "core/sched.h"
#include "drivers/scsi/crossing.h"

namespace svc::scsi {

// A host's homes by LUN. The first home stands wherever nothing is mapped.
using LunHomes = std::vector<uint16_t>;

class GateNexus final : public Nexus, public ListNode {  // On its host's list.
public:
    // The gate's, which outlasts its nexuses.
    struct Surroundings {
        RunQueue& run_queue;
        uint32_t shard;
        std::deque<Lane> lanes;  // By home.
        std::map<const GateNexus*, std::unique_ptr<GateNexus>> nexuses;
    };

    GateNexus(Surroundings& gate, std::shared_ptr<const LunHomes> homes, uint64_t number,
              const InitiatorPort& initiator, const TargetPort& port, Callback evict);

    void submit(Task& task) override;
    void retire(Task& task) override;
    void manage(TaskManagement& request) override;
    void close(Callback closed) override;

    const InitiatorPort& initiator() const { return ticket_.initiator; }
    void announce_new_lun() { ticket_.luns_changed = true; }
    void evict();

private:
    // One request, and its copy for each home.
    struct Gathering {
        TaskManagement& request;
        std::vector<TaskManagement> parts;
        size_t unanswered;
    };

    void at_home(uint32_t home, Callback job);
    void on_part_answered(std::list<Gathering>::iterator gathering);
    void on_berth_closed();

    Surroundings& gate_;
    const std::shared_ptr<const LunHomes> homes_;
    std::vector<std::unique_ptr<Berth>> berths_;  // By home, and each its home's to touch.
    Berth* local_ = nullptr;
    bool closing_ = false;
    size_t closed_berths_ = 0;
    std::list<Gathering> gatherings_;
    Callback evict_;  // Empty once it is on the run queue.
    WaitEntry eviction_;
    Callback closed_;
    alignas(apart_bytes) Ticket ticket_;
};

}  // namespace svc::scsi
