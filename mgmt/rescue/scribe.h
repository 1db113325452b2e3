// Keeps all that a copy of the configuration holds, and turns its changes into entries and snapshots. It has
// a thread of its own, as a snapshot takes too long for a shard.
#pragma once

#include <atomic>
#include <memory>

#include "mgmt/rescue/format.h"
#include "mgmt/worker.h"

namespace svc::mgmt::rescue {

// A state of the records. Tickets count the calls of `Scribe::note`, from 1 for what was there at first.
struct Milestone {
    uint64_t ticket = 0;
    Position position;
};

struct Instalment {
    Milestone milestone;
    std::string changes;                          // Since the last one.
    std::shared_ptr<const std::string> snapshot;  // If one was wanted.
};

class Scribe {
public:
    // The store must stand still meanwhile. `deliver` gets every instalment in order, and must not block.
    Scribe(Store& store, bool clustered, std::function<void(Instalment)> deliver);

    void start() { worker_.start(); }
    void stop() { worker_.stop(); }

    // These three are for any thread, and never block. Kinds that are in no copy are passed over.
    void note(std::vector<StoreChange> changes);
    uint64_t last_ticket() const { return last_ticket_.load(std::memory_order_acquire); }
    void want_snapshot();
    // Blocks.
    Instalment snapshot() { return take_notes(true); }

private:
    Instalment take_notes(bool with_snapshot);
    bool enter(const StoreChange& change);

    Store& store_;
    const bool clustered_;
    const std::function<void(Instalment)> deliver_;

    std::mutex notes_mutex_;
    std::vector<StoreChange> notes_;
    std::atomic<uint64_t> last_ticket_ = 1;
    std::atomic<bool> snapshot_wanted_ = false;

    std::mutex records_mutex_;  // Taken first.
    Records records_;
    Milestone milestone_;
    Worker worker_;
};

// The kinds of record that a copy holds.
const std::vector<std::string_view>& copied_kinds();

}  // namespace svc::mgmt::rescue
