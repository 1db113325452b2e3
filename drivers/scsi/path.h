// One nexus's way to one disk (SAM's I_T_L nexus). Each has a task set of its own, so that one host's ordered
// commands never hold up another's.
#pragma once

#include "drivers/scsi/execution.h"

namespace svc::scsi {

class Detour;

class Path : public ListNode {  // On its disk's list.
public:
    Path(RunQueue& run_queue, ItNexus& owner, uint32_t number, Disk& mapped);
    ~Path();

    // True: the command may start now. False: it will be woken once its attribute allows.
    bool enter(Execution& execution) {
        const bool may_overtake = execution.attribute() == TaskAttribute::head_of_queue;
        if ((may_overtake || dormant_.empty()) && try_to_enable(execution)) return true;
        dormant_.push_back(execution);
        return false;
    }
    void leave(Execution& execution);
    bool has_tasks() const { return enabled_ > 0; }

    // A login's attentions are kept at its home, whoever owns the disk, so no handover or failure loses one.
    // The owner's proxy has a copy of those that are *lent*, and reports them in their turn.
    void raise(Attention attention);
    // Returns those that the proxy lacks.
    uint32_t lend_attentions();
    // The proxy no longer has these. If the host has not heard them after all, they will be lent again.
    void take_back_attentions(uint32_t bits, bool reported);

    ItNexus& nexus;
    Disk& disk;
    const uint32_t lun;
    Access access = Access::write;
    Attentions attentions;
    uint32_t lent_attentions = 0;
    std::unique_ptr<Detour> detour;        // Once a task could not simply run here.
    std::unique_ptr<Turnstile> turnstile;  // While it has throttles.
    WaitChannel page_share;
    List<Execution, OnPath> executions;  // With those that have ended and still hold pages.

private:
    bool try_to_enable(const Execution& execution) {
        const TaskAttribute attribute = execution.attribute();
        if (attribute == TaskAttribute::simple ? barriers_ > 0
                                               : attribute == TaskAttribute::ordered && enabled_ > 0)
            return false;
        ++enabled_;
        barriers_ += attribute != TaskAttribute::simple;
        return true;
    }

    uint32_t enabled_ = 0;
    uint32_t barriers_ = 0;  // Enabled commands that later simple ones must wait for.
    List<Execution, Dormant> dormant_;
};

}  // namespace svc::scsi
