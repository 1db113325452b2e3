// A vdisk's own storage: one copy, or several that are kept alike.
//
// A write goes to every copy that is current or is being synchronized. One that misses it is marked stale
// before the write completes, and is not read until a sweep has given it every region that differs. Current
// copies can differ too, after a crash or a failed write: until the sweep passes, a read there is written to
// the others, so that no later read can disagree with it.
#pragma once

#include "vdisk/findings.h"
#include "vdisk/intent_log.h"

namespace svc::vdisk {

class Mirror final : private StandIn {
public:
    // `plan` is the vdisk's, and changes in more than its rates and thin space only along with `reshape`.
    Mirror(Grounds& grounds, Ledger& ledger, const Plan& plan, Locator locate);

    // Only while nothing is in flight.
    void reshape();
    // Safe under I/O. It takes what has only been added.
    void extend_thin_copies(const Plan& latest);
    void review_pools();

    bool online() const;
    bool is_sparse() const;
    // An unmap costs little, whatever its length.
    bool unmaps_cheaply() const;
    // The device of the only copy, or null.
    BlockDevice* sole_device() const { return copies_.size() == 1 ? copies_.front().device : nullptr; }

    Task<Status> read(Access access);
    // Any kind of write, or an unmap.
    Task<Status> write(Access access);
    Task<Stretch> probe(Range range);
    Reserved reserve(const Access& access);
    Task<Status> await_reserve(Access access);
    void forget_promises(Range range);

    // mirror_upkeep.cpp
    Task<Nanos> sweep();
    Task<Nanos> tidy_log();
    Task<Nanos> keep_thin_copies();
    // A leaving copy that could go now, or 0. `drop` it once the cache has drained.
    uint64_t droppable() const;
    Task<bool> drop(uint64_t copy);
    // Unmaps what lies beyond the plan's end.
    Task<Status> trim();
    // Those of thin copies that wait for the cache to drain.
    std::vector<uint64_t> undrained_ceilings() const;
    void note_drained(const std::vector<uint64_t>& ceilings);
    // The latest probation that waits for the same, or 0.
    uint64_t undrained_probation() const;
    void pass_probations(uint64_t latest);
    void deny(const Denial& denial);
    std::vector<Wish> wishes() const;
    bool contradicts_plan() const;
    std::vector<CopyFacts> facts() const;

    CallbackOf<bool> on_wish;
    Callback on_work;

private:
    static constexpr size_t max_copies = 3;

    struct Copy {
        bool is_prompt() const {
            return device->online() && !(disk ? disk->is_stalled() : device->is_stalled());
        }
        void end_syncing() {
            is_syncing = has_passed = false;
            probation = 0;
        }

        uint64_t id = 0;
        size_t index = 0;  // In the plan.
        std::shared_ptr<MdiskGroup> group;
        std::unique_ptr<ManagedDisk> disk;
        BlockDevice* device = nullptr;
        ThinMap* thin = nullptr;
        uint64_t extents = 0;
        bool is_syncing = false;  // It is stale, and gets writes.
        // A thin copy that has been swept promises room as a current one does. It becomes current once the
        // cache has drained what it promised none for.
        uint64_t probation = 0;
        bool has_passed = false;
    };

    // What became of a write, by the copy's index. One that was left out is offline.
    using Results = std::array<Status, max_copies>;

    const CopyPlan& plan_of(const Copy& copy) const { return plan_.copies[copy.index]; }
    uint64_t mark_of(const Copy& copy, const Marks& marks) const;
    uint64_t mark_of(const Copy& copy) const { return mark_of(copy, ledger_.marks()); }
    bool is_current(const Copy& copy) const { return mark_of(copy) == mark::current; }
    bool is_stale(const Copy& copy) const { return !is_current(copy) && mark_of(copy) != mark::dropped; }
    bool is_attached(const Copy& copy) const { return copy.is_syncing || is_current(copy); }
    bool must_promise(const Copy& copy) const {
        return copy.thin != nullptr && (is_current(copy) || copy.probation != 0);
    }
    bool is_ready() const override;
    bool lacks_a_copy() const;
    bool is_in_doubt(Range range) const;
    Copy make_copy(const CopyPlan& plan);

    Task<Status> prepare();
    Task<Status> read_any(Access access, const Copy*& source);
    Task<Status> write_copy(Copy& copy, Access access, Results& results);
    Task<Status> spread(Access access, const Copy* source);
    Task<bool> demote(const Results& results);
    void detach(Copy& copy);
    void restart_sweep();

    // mirror_upkeep.cpp
    uint32_t sweep_rate() const;
    uint64_t next_to_sweep() const;
    Task<Stretch> sweep_from(uint64_t begin, const Pace& pace, Buffer& buffer);
    void advance(uint64_t end);
    Task<bool> record_progress();
    bool can_go(const Copy& copy, const Marks& marks) const;

    Grounds& grounds_;
    Ledger& ledger_;
    const Plan& plan_;
    Locator locate_;
    std::vector<Copy> copies_;
    std::optional<IntentLog> log_;  // If there are several copies.
    RangeLock lock_;                // Shared by writes; exclusive to copy.
    uint64_t cursor_ = 0;           // Before it, the copies that get writes are alike.
    uint64_t sweep_number_ = 0;
    Nanos recorded_at_ = 0;
    Nanos attach_after_ = 0;
    bool is_blocked_ = false;
    uint64_t probations_ = 0;
};

}  // namespace svc::vdisk
