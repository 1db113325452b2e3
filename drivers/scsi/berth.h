// A login's place at one home, and the home's rule for logins of the same two ports: only the newest runs,
// and only once the one before it has ended. All of it belongs to the home's shard.
#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <tuple>
#include <variant>

#include "core/courier.h"
#include "drivers/scsi/transport.h"

namespace svc::scsi {

// Processors fetch cache lines in pairs, so what two shards write is kept this far apart.
inline constexpr size_t apart_bytes = 128;

class Berth;

// What the berths of one login have in common. Only `luns_changed` changes.
struct Ticket {
    uint64_t number;  // Counts the logins of all shards from 0, with no gaps.
    InitiatorPort initiator;
    TargetPort port;
    // These two are sent to the login's own shard. Nothing follows a berth's `closed`.
    Callback evict;
    Callback closed;
    std::atomic<bool> luns_changed = false;
};

class alignas(apart_bytes) Home {
public:
    explicit Home(Target& served) : target(served) {}

    // Every login comes to every home. Each takes them in the order of their tickets, so all agree.
    void arrive(Berth& berth);

    Target& target;

private:
    friend class Berth;

    struct Seat {
        Berth* claimant = nullptr;  // The newest, unless it has ended.
        bool taken = false;         // The target has a nexus of these ports.
        uint32_t berths = 0;
    };
    using Seats = std::map<std::tuple<Protocol, std::string, uint64_t, uint16_t>, Seat>;

    Seats seats_;
    std::map<uint64_t, Berth*> early_;
    uint64_t next_number_ = 0;
};

// As a nexus, except that a request's `done` may run inside any call.
class alignas(apart_bytes) Berth {
public:
    Berth(Home& home, Ticket& ticket, Courier& to_gate) : home_(home), ticket_(ticket), to_gate_(to_gate) {}

    void arrive() { home_.arrive(*this); }
    void submit(Task& task) {
        if (state_ == State::open) return nexus_->submit(task);
        if (state_ == State::ended) return turn_away(task);
        held_.emplace_back(&task);
    }
    void retire(Task& task) {
        if (!task.record.turned_away) return nexus_->retire(task);
        task.record.turned_away = false;
        --turned_away_;
        settle();
    }
    void manage(TaskManagement& request);
    void close();

private:
    friend class Home;
    enum class State : uint8_t { waiting, open, ended };

    Home::Seat& seat() const { return (*seat_)->second; }
    void claim_seat();
    void open();
    void evict();
    void end();
    void on_nexus_closed();
    void turn_away(Task& task);
    void settle();

    State state_ = State::waiting;
    bool closing_ = false;
    uint32_t turned_away_ = 0;  // And not yet retired.
    Nexus* nexus_ = nullptr;
    Home& home_;
    Ticket& ticket_;
    Courier& to_gate_;
    std::optional<Home::Seats::iterator> seat_;
    // While it waits, all that comes, in its order. Once it has ended, only requests.
    std::deque<std::variant<Task*, TaskManagement*>> held_;
};

}  // namespace svc::scsi
