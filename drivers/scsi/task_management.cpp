// Aborts and resets. None waits for a disk: a request that the device has already taken lands before any
// later one, so its task can end at once. In a pair, each node resets what it has, whoever owns the disk.
#include "core/log.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

using Function = TaskManagement::Function;
using Result = TaskManagement::Result;

namespace {

bool owes_status(const Task::Record& record) {
    if (record.execution != nullptr) return record.execution->owes_status();
    return record.errand != nullptr && record.errand->owes_status();
}

}  // namespace

bool TaskFilter::matches(const Task& task) const {
    return &task != spared && (!lun || *lun == decode_lun(task.lun)) && (!tag || *tag == task.tag);
}

void ItNexus::manage(TaskManagement& request) {
    ASSERT(!machine_.in(NexusTable::State::closing));
    const auto finished = [this, &request, held = lifetime_] {
        // A node with neither its partner nor a lease cannot know that it has reset anything.
        const Pair* const pair = inventory_.pair.get();
        const bool resets =
            request.function >= Function::lun_reset && request.function <= Function::target_cold_reset;
        if (resets && pair != nullptr && !pair->partner.present() && !pair->lease.valid())
            request.result = Result::rejected;
        request.done();
    };
    request.result = perform(request, inventory_.completions.make(finished));
}

Result ItNexus::perform(const TaskManagement& request, const Completion& completion) {
    switch (request.function) {
        case Function::nexus_reset:
            abort_tasks({}, completion);
            release_reserves();
            for (const auto& path : paths_)
                if (path) path->raise(Attention::nexus_loss);
            if (inventory_.pair) inventory_.pair->reset_nexus(*this, completion);
            return Result::complete;
        case Function::target_warm_reset:
        case Function::target_cold_reset: {
            // To a host, the target is the disks that it sees: it cannot disturb any other.
            abort_tasks({}, completion);
            bool all = true;
            for (const auto& path : paths_)
                if (path) all &= reset(path->disk, Attention::power_on_or_reset, completion);
            return all ? Result::complete : Result::rejected;
        }
        default:
            if (Path* const path = find_path(decode_lun(request.lun)))
                return perform_on(*path, request, completion);
            return perform_without_path(request, completion);
    }
}

// Tasks may outlast their LUN, and the host takes any answer for their end. If the LUN is now another
// shard's, the host gets that one's answer, unless the task is found here.
Result ItNexus::perform_without_path(const TaskManagement& request, const Completion& completion) {
    const Function function = request.function;
    TaskFilter filter{.lun = decode_lun(request.lun)};
    if (!luns_elsewhere().contains(*filter.lun)) {
        if (function < Function::query_task) abort_tasks(filter, completion);
        return Result::no_such_lun;
    }
    if (function == Function::clear_aca || function == Function::query_async_event)
        return Result::no_such_lun;
    if (function == Function::abort_task || function == Function::query_task) filter.tag = request.victim_tag;
    if (function >= Function::query_task)
        return has_running_task(filter) ? Result::succeeded : Result::no_such_lun;
    return abort_tasks(filter, completion) ? Result::complete : Result::no_such_lun;
}

Result ItNexus::perform_on(Path& path, const TaskManagement& request, const Completion& completion) {
    const TaskFilter victim{.lun = path.lun, .tag = request.victim_tag};
    const TaskFilter task_set{.lun = path.lun};
    const auto answer = [](bool present) { return present ? Result::succeeded : Result::complete; };
    switch (request.function) {
        case Function::abort_task:
            return abort_tasks(victim, completion) ? Result::complete : Result::no_such_task;
        case Function::abort_task_set:
        case Function::clear_task_set: abort_tasks(task_set, completion); return Result::complete;
        case Function::lun_reset:
            return reset(path.disk, Attention::lun_reset, completion) ? Result::complete : Result::rejected;
        case Function::query_task: return answer(has_running_task(victim));
        case Function::query_task_set: return answer(has_running_task(task_set));
        case Function::query_async_event: return answer(has_attention(path));
        default: return Result::rejected;  // There is never an ACA to clear.
    }
}

// False if its owner cannot be told.
bool ItNexus::reset(Disk& disk, Attention attention, const Completion& completion) {
    disk.reset(attention, completion);
    return !inventory_.pair || inventory_.pair->reset_disk(disk, attention, completion);
}

void ItNexus::release_reserves() {
    for (const auto& path : paths_)
        if (path && path->disk.reserver() == path.get()) path->disk.set_reserver(nullptr);
}

bool ItNexus::has_running_task(const TaskFilter& filter) const {
    return std::ranges::any_of(tasks_, [&](const Task::Record& record) {
        return filter.matches(*record.task) && owes_status(record);
    });
}

bool ItNexus::abort_tasks(const TaskFilter& filter, const Completion& completion) {
    bool any = false;
    for (const Task::Record& record : tasks_) {
        if (!filter.matches(*record.task)) continue;
        await(*record.task, completion);
        any |= abort(*record.task);
    }
    return any;
}

bool ItNexus::abort(const Task& task) {
    if (!owes_status(task.record)) return false;
    if (task.record.execution != nullptr)
        task.record.execution->abort();
    else
        task.record.errand->abort();
    return true;
}

bool ItNexus::hurry(const Disk& disk) {
    bool stalled = false;
    for (const Task::Record& record : tasks_)
        if (record.execution != nullptr) stalled |= record.execution->hurry(disk);
    return stalled;
}

void ItNexus::await(const Task& task, const Completion& completion) {
    awaited_.emplace(&task, Waiter{completion, inventory_.shard.now()});
}

void ItNexus::limit_stall() {
    if (awaited_.empty() || stall_timer_.running() || !machine_.in(NexusTable::State::open)) return;
    Nanos oldest = inventory_.shard.now();
    for (const auto& [task, waiter] : awaited_) oldest = std::min(oldest, waiter.since);
    const Nanos left = oldest + max_stall - inventory_.shard.now();
    if (left > 0) return stall_timer_.start(left, [this] { limit_stall(); });
    log::warning("ending the login of {}: for {} s it has not moved the data of commands that must end",
                 id_.name, max_stall / second);
    // Callers may be walking this nexus's paths.
    stall_timer_.start(0, [this] { evict(nullptr); });
}

}  // namespace svc::scsi
