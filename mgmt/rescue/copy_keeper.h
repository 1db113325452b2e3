// Keeps this node's copies of the configuration on up to three managed mdisks. docs/rescue.md has the rules.
//
// A change takes effect on the arrays only through a write. So each write to a managed mdisk waits until one
// copy has all that was noted before it, and no change waits for a dead mdisk.
#pragma once

#include <deque>
#include <list>

#include "core/reactor.h"
#include "mgmt/rescue/ancestry.h"
#include "mgmt/rescue/lane.h"

namespace svc::mgmt::rescue {

// How often a running node rewrites its heads, at most.
inline constexpr Nanos beat_interval = 3 * second;

struct CopyStatus {
    uint64_t mdisk = 0;
    std::string_view state;
    uint64_t used_bytes = 0;
    uint64_t room_bytes = 0;
};

class CopyKeeper final : private Lane::Keeper {
public:
    struct Options {
        uint64_t system = 0;
        uint32_t node = 1;
        bool clustered = false;
        // What the store had before this run changed it.
        uint64_t changes = 0;
        std::function<bool()> may_write;
        // The mdisks have a newer configuration, and no write reaches them any more.
        std::function<void(const std::string& reason)> on_superseded;
    };

    // ---- Off the shard. These block. ----

    // The store must stand still meanwhile. Throws Error if an earlier run found it superseded.
    CopyKeeper(Reactor& reactor, Store& store, Options options);
    ~CopyKeeper();
    void start();
    // Before the back end stops. `drained` is recorded, so that a recovery knows that no write was lost.
    void stop(bool drained);
    // Waits until a copy has all that was noted, but only briefly, and not for mdisks that are in trouble.
    void await_copy();
    // As a backup file holds it.
    std::string backup();

    // ---- For any thread. ----

    // Once the store has them, and before they take effect.
    void note(std::vector<StoreChange> changes) { scribe_.note(std::move(changes)); }
    bool is_superseded() const { return superseded_; }

    // ---- On the shard. ----

    // The device through which vdisks must reach that managed mdisk, until `detach`.
    BlockDevice& attach(uint64_t mdisk, BlockDevice& device, uint64_t pool, const vdisk::MdiskLayout& layout);
    void detach(uint64_t mdisk);
    // `done` runs, perhaps at once, when a write would pass.
    void when_copied(std::function<void()> done);
    // `done` runs once a recovery would find all that was noted, however long that takes, or once there is no
    // managed mdisk that could mislead one. For one caller.
    void when_recoverable(std::function<void()> done);
    std::vector<CopyStatus> status() const;

private:
    class Gate;
    struct Waiter {
        uint64_t ticket;
        std::function<void()> done;
        Nanos deadline = 0;  // Of a command only.
    };

    Tag new_tag() override;
    void want_snapshot() override { scribe_.want_snapshot(); }
    bool tolerates(const Tag& head) override;
    void on_progress(Lane& lane) override;

    void open_shard_side();
    void close_shard_side();
    void review_soon();
    void review();
    void rank();
    void choose();
    bool see_off_leavers();
    void record_supersession();
    void report(Gate& gate);
    void release();
    bool is_hopeless() const;
    bool is_promising() const;
    std::array<uint64_t, max_holders> holders() const;

    Reactor& reactor_;
    Shard& shard_;
    Store& store_;
    const Options options_;
    const uint64_t run_;
    std::optional<Ancestry> ancestry_;  // Of a single node.
    std::atomic<uint64_t> saved_ticket_ = 0;
    std::atomic<bool> superseded_ = false;
    std::atomic<bool> started_ = false;

    std::map<uint64_t, std::unique_ptr<Gate>> gates_;
    std::vector<Gate*> ranked_;  // Empty if it must be worked out again.
    std::vector<Gate*> chosen_;
    std::vector<Gate*> holding_;         // Those with writes that wait.
    std::map<Gate*, uint64_t> leavers_;  // No longer chosen, and yet to save that ticket.
    Nanos leavers_deadline_ = 0;         // Until then, writes wait for them.
    uint64_t best_ticket_ = 0;           // Of any lane.
    std::optional<Waiter> until_recoverable_;
    std::deque<Waiter> waiters_;
    std::list<Waiter> commands_;
    std::array<uint64_t, max_holders> named_holders_{};
    std::optional<Timer> timer_;  // While it runs.
    WaitEntry review_entry_;
    Nanos next_beat_ = 0;
    bool drained_ = false;
    bool closed_ = false;
    Scribe scribe_;
    Worker recorder_;
};

}  // namespace svc::mgmt::rescue
