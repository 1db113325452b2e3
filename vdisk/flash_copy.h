// One vdisk's part in FlashCopy. A host sees the link onto its vdisk, or else the vdisk's own storage. A link
// has some grains in its target's storage, and sees the rest through its parent. There is one rule: before
// what a link or a storage shows of a grain changes, each child that lacks the grain is given it.
#pragma once

#include "vdisk/flash_link.h"
#include "vdisk/mirror.h"

namespace svc::vdisk {

// What vdisks that mappings join share.
struct FlashGraph {
    explicit FlashGraph(RunQueue& run_queue) : lock(run_queue), buffers(run_queue, 32) {}

    RangeLock lock;  // In whole grains. Exclusive to give a link a grain; shared to read through one.
    WaitChannel buffers;
};

class FlashCopy {
public:
    using Lookup = std::function<FlashCopy&(uint64_t vdisk)>;

    FlashCopy(Grounds& grounds, Ledger& ledger, const Plan& plan, Mirror& storage)
        : grounds_(grounds), ledger_(ledger), plan_(plan), storage_(storage) {}

    // While the whole graph is idle: `reshape` all its vdisks, and then `wire` them.
    void reshape(const Locator& locate);
    void wire(const Lookup& lookup, std::shared_ptr<FlashGraph> graph);
    // Safe under I/O, if only rates and the like have changed.
    void retune(const FlashPlan& plan);

    const Marks& marks() const { return ledger_.marks(); }
    bool is_claimed() const { return ledger_.is_open(); }
    bool has_mappings() const { return !mappings_.empty(); }
    // What it holds is no vdisk's contents.
    bool is_dead() const;
    bool online() const;

    Task<Status> read(Access access);
    Task<Status> write(Access access);
    Task<Status> unmap(Access access);
    Task<Stretch> probe(Range range);
    Reserved reserve(const Access& access);
    Task<Status> await_reserve(Access access);
    void forget_promises();

    // flash_upkeep.cpp
    Task<Nanos> keep_up();
    Task<Nanos> survey();
    // The links of the start that it is to decide.
    std::vector<FlashLink*> undecided() const;
    // While their vdisks are held. False if they are not ready, or the mark cannot be stored.
    Task<bool> start(uint64_t run);
    bool is_prepared() const;
    bool contradicts_plans() const;
    uint64_t cleaned() const;
    std::vector<FlashFacts> facts();

    // Its storage lacks some of what hosts have seen.
    bool is_partial() const { return view() == nullptr ? plan_.incomplete : !view()->is_finished(); }

    // It has been brought online as it was, and stays dead until its cache has dropped what it showed before.
    bool awaits_purge = false;
    bool is_drained = false;  // Since it was prepared.

private:
    // Why a grain is being given, and what that has cost.
    struct Cause {
        const FlashCopy* writer = nullptr;  // Null in the background, which can wait.
        Nanos since = 0;
        uint64_t copied_sectors = 0;
    };

    struct Holder : Stretch {  // `is_set` means nothing.
        FlashCopy* vdisk = nullptr;
    };

    FlashLink* view() const {
        return onto_ != nullptr && onto_->state() != FlashLink::State::clear ? onto_ : nullptr;
    }
    Range grains_of(Range range) const;
    Access footprint(const Access& access) const;
    Mirror* vital_storage() const;
    static Task<Holder> find_holder(FlashLink* link, FlashCopy* root, Range range);

    // flash_giving.cpp. Each needs the range locked.
    Task<Status> note_change(FlashLink& link, Range range, Cause& cause);
    Task<Status> protect_all(const std::vector<FlashLink*>& links, Range range, Cause& cause);
    Task<Status> protect(FlashLink& link, Range range, Cause& cause);
    Task<Status> abandon_descendants(FlashLink& link, Range range);
    Task<Status> fill(FlashLink& link, Range range, Cause& cause);
    Task<Status> copy(Mirror& from, Mirror& to, Range range, Cause& cause);
    enum class Verdict : uint8_t { retry, give_up, stop_target };
    Task<Verdict> judge(const FlashLink& link, Status status, const Cause& cause);
    Task<Status> break_link(FlashLink& link, Status why);

    // flash_upkeep.cpp
    Task<Stretch> size_step(Mirror& from, Range range, const Pace& pace, bool holes_are_cheap) const;
    Task<Nanos> copy_next(FlashLink& link);
    Task<Nanos> clean_next(FlashLink& link);
    Task<Nanos> wipe_next(FlashLink& link);

    Grounds& grounds_;
    Ledger& ledger_;
    const Plan& plan_;
    Mirror& storage_;
    std::map<uint64_t, FlashLink> links_;  // Every mapping onto it.
    std::shared_ptr<FlashGraph> graph_;
    uint64_t grain_sectors_ = 0;
    FlashLink* onto_ = nullptr;
    std::vector<FlashLink*> mappings_;  // Those that name it.
    std::vector<FlashLink*> incrementals_;
    std::vector<FlashLink*> dependants_;  // The children of its storage.
};

}  // namespace svc::vdisk
