#include "drivers/scsi/it_nexus.h"

#include "drivers/scsi/inventory.h"

namespace svc::scsi {

ItNexus::ItNexus(Inventory& inventory, Host& host, const InitiatorPort& initiator, TargetPort port,
                 Callback evict)
    : page_share(inventory.shard.run_queue(), 2 * whole_page_share),
      max_parameter_pages(std::max(1U, inventory.parameter_buffers.capacity_pages() / 32)),
      parameter_pages(inventory.shard.run_queue(), max_parameter_pages),
      inventory_(inventory),
      id_{initiator.protocol, initiator.name, initiator.isid, port.relative_id},
      port_(std::move(port)),
      host_serial_(host.config.serial),
      evict_(evict),
      stall_timer_(inventory.shard),
      slow_disk_timer_(inventory.shard) {
    lifetime_ = inventory.completions.make([this] {
        const Callback closed = closed_;
        inventory_.nexuses.erase(this);
        closed();
    });
    host.logins.push_back(*this);
    for (const auto& [lun, disk] : host.luns) map(lun, *disk);
    luns_changed = false;
}

// The limits shrink with what is free, so that stalled hosts and sick disks always leave some to others.
bool ItNexus::has_room_for(const Path* path) const {
    const int64_t free = inventory_.executions.slots().count();
    if (2 * int64_t{task_count_} >= free) return false;
    return path == nullptr || path->disk.users() < 2 * free || path->executions.empty();
}

void ItNexus::submit(Task& task) {
    ASSERT(!machine_.in(NexusTable::State::closing));
    Path* const path = find_path(decode_lun(task.lun));
    const bool admitted = has_room_for(path) && inventory_.executions.slots().sched_try();
    task.record.task = &task;
    task.record.execution = admitted ? &inventory_.executions.take(inventory_) : nullptr;
    tasks_.push_back(task.record);
    ++task_count_;
    if (admitted) return task.record.execution->begin(*this, path, task);
    task.respond({.status = path != nullptr && path->has_tasks() ? status::task_set_full : status::busy});
}

void ItNexus::retire(Task& task) {
    tasks_.remove(task.record);
    --task_count_;
    if (task.record.execution != nullptr) task.record.execution->retire();
    if (!awaited_.empty()) awaited_.erase(&task);
}

void ItNexus::close(Callback closed) {
    machine_.fire(inventory_.shard, NexusTable::Event::close);
    closed_ = closed;
    wait_cancel(eviction_);
    drop_paths(lifetime_);
    lifetime_.reset();
}

void ItNexus::evict(const Completion& completion) {
    drop_paths(completion);
    if (!machine_.allows(NexusTable::Event::evict)) return;
    machine_.fire(inventory_.shard, NexusTable::Event::evict);
    inventory_.shard.run_queue().sched_async(eviction_, evict_);
}

void ItNexus::drop_paths(const Completion& completion) {
    abort_tasks({}, completion);
    paths_.clear();
    unlink();
}

void ItNexus::map(uint32_t lun, Disk& disk) {
    if (lun >= paths_.size()) paths_.resize(lun + 1);
    paths_[lun] = std::make_unique<Path>(inventory_.shard.run_queue(), *this, lun, disk);
    luns_changed = true;
}

void ItNexus::unmap(uint32_t lun, const Completion& completion) {
    const Disk& disk = paths_[lun]->disk;
    for (const Task::Record& record : tasks_) {
        Execution* const execution = record.execution;
        if (execution == nullptr) continue;
        const bool addressed = decode_lun(record.task->lun) == lun;
        if (!addressed && !execution->copies_with(disk)) continue;
        await(*record.task, completion);
        execution->terminate(addressed ? sense::lun_not_supported : sense::copy_target_not_reachable);
    }
    paths_[lun].reset();
    for (CopyStatus& copy : copies)
        if (copy.lun == lun) copy = {};
    luns_changed = true;
    limit_stall();
}

Sense ItNexus::take_attention(Path& path) {
    if (path.attentions.any()) return sense_of(path.attentions.take());
    luns_changed = false;
    return sense_of(Attention::luns_changed);
}

// The nexus's share is there to contain a host that stalls. Pages that wait for a sick disk are not its
// doing, and stay charged only to their path, so that the host's other disks go on.
void ItNexus::watch_for_slow_disks() {
    if (slow_disk_timer_.running()) return;
    slow_disk_timer_.start(slow_disk_time, [this] {
        for (const Task::Record& record : tasks_)
            if (record.execution != nullptr) record.execution->excuse_if_slow();
        if (page_share.has_waiters()) watch_for_slow_disks();
    });
}

}  // namespace svc::scsi
