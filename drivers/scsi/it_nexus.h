// One login: its LUNs, its tasks, its share of the node's pages, and task management.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/state_machine.h"
#include "drivers/scsi/path.h"

namespace svc::scsi {

struct Host;

// How long a host may keep others waiting for its aborted tasks, by not moving their data, before it is
// evicted.
inline constexpr Nanos max_stall = 5 * second;
// How long pages that wait for a disk count against the nexus as a whole.
inline constexpr Nanos slow_disk_time = 100 * millisecond;

struct NexusTable {
    SVC_MACHINE("scsi_nexus", (open, evicted, closing), (evict, close))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>(
            {{open, evict, evicted}, {open, close, closing}, {evicted, close, closing}});
    }
};

// Each part that is set narrows the choice.
struct TaskFilter {
    std::optional<uint32_t> lun;
    std::optional<uint64_t> tag;
    const Task* spared = nullptr;

    bool matches(const Task& task) const;
};

// An attention that is reported on one LUN for all. The nexuses of one login at several homes share it. No
// order is needed: each shard raises it after its own change, and it is cleared before the host is told.
class LunsChanged {
public:
    void share(std::atomic<bool>& flag) { flag_ = &flag; }
    bool is_raised() const { return flag_->load(std::memory_order_relaxed); }
    void raise() { *flag_ = true; }
    bool take() { return is_raised() && flag_->exchange(false); }

private:
    std::atomic<bool> own_ = false;
    std::atomic<bool>* flag_ = &own_;
};

class ItNexus final : public Nexus, public ListNode {  // On its host's list.
public:
    ItNexus(Inventory& inventory, Host& host, const InitiatorPort& initiator, TargetPort port, Callback evict,
            uint64_t proxy_of);

    void submit(Task& task) override;
    void retire(Task& task) override;
    void manage(TaskManagement& request) override;
    void close(Callback closed) override;

    // Runs a task that has been submitted, or turns it away for lack of room.
    void start(Task& task, Path* path);

    Inventory& inventory() const { return inventory_; }
    const NexusId& id() const { return id_; }
    const TargetPort& port() const { return port_; }
    uint64_t host_serial() const { return host_serial_; }
    // By LUN; null where there is none.
    const std::vector<std::unique_ptr<Path>>& paths() const { return paths_; }
    Path* find_path(uint32_t lun) const { return lun < paths_.size() ? paths_[lun].get() : nullptr; }
    Path* path_to(uint64_t disk_serial) const;
    // Those whose disks are another shard's.
    const std::set<uint32_t>& luns_elsewhere() const { return *luns_elsewhere_; }

    void map(uint32_t lun, Disk& disk);
    void unmap(uint32_t lun, const Completion& completion);
    // Ends every task, takes every LUN away, and has the transport close the login.
    void evict(const Completion& completion);

    // `completion` waits until they are retired, those that have responded too. True if any had not.
    bool abort_tasks(const TaskFilter& filter, const Completion& completion);
    // False if it owed no status.
    static bool abort(const Task& task);
    // Cuts short the tasks that keep the disk busy. True if one has ignored that since the last call.
    bool hurry(const Disk& disk);
    void release_reserves();
    // Evicts the login unless the tasks that are waited for are retired within `max_stall`.
    void limit_stall();

    bool has_attention(const Path& path) const { return path.attentions.any() || luns_changed.is_raised(); }
    Sense take_attention(Path& path);

    // Called when a command has to wait for `page_share`.
    void watch_for_slow_disks();

    // A proxy stands for a login at the partner, and has its number.
    const bool is_proxy;
    uint64_t login;
    uint64_t reset_request = 0;                  // As a disk's.
    std::shared_ptr<WaitChannel> forward_share;  // Its host's.

    Meter& host_meter;  // Its host outlasts its paths, but not the nexus.
    Meter& port_meter;

    LunsChanged luns_changed;
    WaitChannel page_share;
    const uint32_t max_parameter_pages;
    WaitChannel parameter_pages;
    std::array<CopyStatus, max_copy_lists> copies;

private:
    struct Waiter {
        Completion completion;
        Nanos since;
    };

    bool has_room_for(const Path* path) const;
    void await(const Task& task, const Completion& completion);
    void drop_paths(const Completion& completion);
    TaskManagement::Result perform(const TaskManagement& request, const Completion& completion);
    TaskManagement::Result perform_on(Path& path, const TaskManagement& request,
                                      const Completion& completion);
    TaskManagement::Result perform_without_path(const TaskManagement& request, const Completion& completion);
    bool reset(Disk& disk, Attention attention, const Completion& completion);
    bool has_running_task(const TaskFilter& filter) const;

    Inventory& inventory_;
    std::vector<std::unique_ptr<Path>> paths_;
    const std::set<uint32_t>* luns_elsewhere_;  // Its host's, for as long as it has one.
    List<Task::Record> tasks_;
    uint32_t task_count_ = 0;
    std::multimap<const Task*, Waiter> awaited_;
    StateMachine<NexusTable> machine_;
    const NexusId id_;
    const TargetPort port_;
    const uint64_t host_serial_;
    Callback evict_;
    WaitEntry eviction_;
    Timer stall_timer_;
    Timer slow_disk_timer_;
    Callback closed_;
    Completion lifetime_;  // Shared with whatever `closed` must wait for.
};

// Both the plain and the flat form. Any other gives a number above `max_lun`.
constexpr uint32_t decode_lun(uint64_t wire) {
    constexpr uint64_t other_forms = 0x8000'ffff'ffff'ffff;
    return (wire & other_forms) != 0 ? max_lun + 1 : static_cast<uint32_t>(wire >> 48) & max_lun;
}

}  // namespace svc::scsi
