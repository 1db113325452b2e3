#include "drivers/scsi/gate_nexus.h"

#include <algorithm>

#include "drivers/scsi/it_nexus.h"

namespace svc::scsi {

namespace {

using Result = TaskManagement::Result;

// A home that has the LUN knows more than one that has not, and one that has the task knows more still.
Result combined(const std::vector<TaskManagement>& parts) {
    for (const Result result : {Result::rejected, Result::succeeded, Result::complete, Result::no_such_task})
        if (std::ranges::find(parts, result, &TaskManagement::result) != parts.end()) return result;
    return Result::no_such_lun;
}

}  // namespace

GateNexus::GateNexus(Surroundings& gate, std::shared_ptr<const LunHomes> homes, uint64_t number,
                     const InitiatorPort& initiator, const TargetPort& port, Callback evict)
    : gate_(gate),
      homes_(std::move(homes)),
      evict_(evict),
      ticket_{number, initiator, port, [this] { this->evict(); }, [this] { on_berth_closed(); }} {
    for (Lane& lane : gate.lanes)
        berths_.push_back(std::make_unique<Berth>(lane.home, ticket_, lane.to_gate));
    if (gate.shard < berths_.size()) local_ = berths_[gate.shard].get();
    for (uint32_t home = 0; home < berths_.size(); ++home)
        at_home(home, [&berth = *berths_[home]] { berth.arrive(); });
}

// It keeps its order with the tasks for that home.
void GateNexus::at_home(uint32_t home, Callback job) {
    if (home == gate_.shard) return job();
    gate_.lanes[home].to_home.send(job);
}

void GateNexus::submit(Task& task) {
    ASSERT(!closing_);
    const uint32_t lun = decode_lun(task.lun);
    const uint32_t home = lun < homes_->size() ? (*homes_)[lun] : 0;
    if (home == gate_.shard) return local_->submit(task);
    gate_.lanes[home].take().submit(task, *berths_[home], closing_);
}

void GateNexus::retire(Task& task) {
    if (task.record.crossing == nullptr) return local_->retire(task);
    task.record.crossing->retire();
}

// Even a request about one LUN goes to every home, as tasks may remain at one that the LUN has left.
void GateNexus::manage(TaskManagement& request) {
    ASSERT(!closing_);
    const auto gathering = gatherings_.insert(
        gatherings_.end(), {request, std::vector(berths_.size(), request), berths_.size()});
    for (uint32_t home = 0; home < berths_.size(); ++home) {
        TaskManagement& part = gathering->parts[home];
        part.done = [this, gathering, &to_gate = gate_.lanes[home].to_gate] {
            to_gate.send([this, gathering] { on_part_answered(gathering); });
        };
        at_home(home, [&berth = *berths_[home], &part] { berth.manage(part); });
    }
}

void GateNexus::on_part_answered(std::list<Gathering>::iterator gathering) {
    if (--gathering->unanswered > 0) return;
    TaskManagement& request = gathering->request;
    request.result = combined(gathering->parts);
    gatherings_.erase(gathering);
    request.done();
}

void GateNexus::evict() {
    if (evict_ && !closing_) gate_.run_queue.sched_async(eviction_, std::exchange(evict_, {}));
}

void GateNexus::close(Callback closed) {
    ASSERT(!closing_);
    closing_ = true;
    closed_ = closed;
    wait_cancel(eviction_);
    for (uint32_t home = 0; home < berths_.size(); ++home)
        at_home(home, [&berth = *berths_[home]] { berth.close(); });
}

void GateNexus::on_berth_closed() {
    if (++closed_berths_ < berths_.size()) return;
    const Callback closed = closed_;
    gate_.nexuses.erase(this);
    closed();
}

}  // namespace svc::scsi
