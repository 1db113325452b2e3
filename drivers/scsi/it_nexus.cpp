#include "drivers/scsi/it_nexus.h"

#include "drivers/scsi/pair.h"

namespace svc::scsi {

ItNexus::ItNexus(Inventory& inventory, Host& host, const InitiatorPort& initiator, TargetPort port,
                 Callback evict, uint64_t proxy_of)
    : is_proxy(proxy_of != 0),
      login(proxy_of),
      host_meter(host.meter),
      port_meter(inventory.port_meters[port.relative_id]),
      page_share(inventory.shard.run_queue(), 2 * whole_page_share),
      max_parameter_pages(std::max(1U, inventory.parameter_buffers.capacity_pages() / 32)),
      parameter_pages(inventory.shard.run_queue(), max_parameter_pages),
      inventory_(inventory),
      luns_elsewhere_(&host.luns_elsewhere),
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
    luns_changed.take();
}

// The limits shrink with what is free, so that stalled hosts and sick disks always leave some to others.
bool ItNexus::has_room_for(const Path* path) const {
    const int64_t free = inventory_.executions.slots().count();
    if (2 * (int64_t{task_count_} - 1) >= free) return false;
    return path == nullptr || path->disk.users() < 2 * free || path->executions.empty();
}

void ItNexus::submit(Task& task) {
    ASSERT(!machine_.in(NexusTable::State::closing));
    Path* const path = find_path(decode_lun(task.lun));
    task.record.task = &task;
    task.record.execution = nullptr;
    tasks_.push_back(task.record);
    ++task_count_;
    Pair* const pair = inventory_.pair.get();
    if (pair == nullptr || path == nullptr || pair->runs_here(*path, task)) return start(task, path);
    if (2 * int64_t{task_count_} < pair->errands.slots().count()) return pair->divert(*path, task);
    task.respond({.status = path->detour && !path->detour->idle() ? status::task_set_full : status::busy});
}

void ItNexus::start(Task& task, Path* path) {
    if (has_room_for(path) && inventory_.executions.slots().sched_try()) {
        task.record.execution = &inventory_.executions.take(inventory_);
        return task.record.execution->begin(*this, path, task);
    }
    task.respond({.status = path != nullptr && path->has_tasks() ? status::task_set_full : status::busy});
}

void ItNexus::retire(Task& task) {
    tasks_.remove(task.record);
    --task_count_;
    if (task.record.execution != nullptr) task.record.execution->retire();
    if (task.record.errand != nullptr) task.record.errand->retire();
    if (!awaited_.empty()) awaited_.erase(&task);
}

void ItNexus::close(Callback closed) {
    machine_.fire(inventory_.shard, NexusTable::Event::close);
    closed_ = closed;
    wait_cancel(eviction_);
    drop_paths(lifetime_);
    if (inventory_.pair && !is_proxy) inventory_.pair->remove_login(*this, lifetime_);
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
    static const std::set<uint32_t> none;
    luns_elsewhere_ = &none;
    unlink();
}

Path* ItNexus::path_to(uint64_t disk_serial) const {
    const auto disk = inventory_.disks.find(disk_serial);
    if (disk == inventory_.disks.end()) return nullptr;
    const auto lun = disk->second.lun_by_host.find(host_serial_);
    return lun == disk->second.lun_by_host.end() ? nullptr : find_path(lun->second);
}

void ItNexus::map(uint32_t lun, Disk& disk) {
    if (lun >= paths_.size()) paths_.resize(lun + 1);
    paths_[lun] = std::make_unique<Path>(inventory_.shard.run_queue(), *this, lun, disk);
    if (!is_proxy) luns_changed.raise();
}

void ItNexus::unmap(uint32_t lun, const Completion& completion) {
    const Disk& disk = paths_[lun]->disk;
    for (const Task::Record& record : tasks_) {
        Execution* const execution = record.execution;
        const bool addressed = decode_lun(record.task->lun) == lun;
        if (execution == nullptr) {
            if (!addressed || record.errand == nullptr) continue;
            await(*record.task, completion);
            record.errand->terminate(sense::lun_not_supported);
            continue;
        }
        if (!addressed && !execution->copies_with(disk)) continue;
        await(*record.task, completion);
        execution->terminate(addressed ? sense::lun_not_supported : sense::copy_target_not_reachable);
    }
    paths_[lun].reset();
    for (CopyStatus& copy : copies)
        if (copy.lun == lun) copy = {};
    if (!is_proxy) luns_changed.raise();
    limit_stall();
}

Sense ItNexus::take_attention(Path& path) {
    if (path.attentions.any()) return sense_of(path.attentions.take());
    luns_changed.take();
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
