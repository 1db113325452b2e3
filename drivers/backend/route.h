// A Path, and what we make of it. A route opens its path, finds out which mdisk it leads to, watches it, and
// brings it back after a failure. It carries data only while `active`, and it becomes so only by passing
// every check of identity: after each login, and again whenever the disk says that something has changed.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "core/state_machine.h"
#include "drivers/backend/keys.h"
#include "drivers/backend/label.h"
#include "drivers/backend/load_meter.h"
#include "drivers/backend/path.h"
#include "drivers/backend/types.h"

namespace svc::backend {

class Multipath;

struct RouteTable {
    SVC_MACHINE("mdisk_path", (closed, checking, active, standby, excluded, failed, held),
                (open, admit, park, refuse, doubt, lose, hold, close))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        // clang-format off
        return std::to_array<Edge>({
            {closed, open, checking}, {failed, open, checking}, {held, open, checking},
            {checking, admit, active}, {checking, park, standby}, {checking, refuse, excluded},
            {active, doubt, checking}, {standby, doubt, checking}, {excluded, doubt, checking},
            {closed, lose, failed}, {checking, lose, failed}, {active, lose, failed}, {standby, lose, failed},
            {excluded, lose, failed}, {failed, lose, failed}, {held, lose, failed},
            {failed, hold, held},
            {checking, close, closed}, {active, close, closed}, {standby, close, closed},
            {excluded, close, closed},
        });
        // clang-format on
    }
};

struct Verdict {
    Multipath* mdisk = nullptr;  // Whose path it is. If null, `refusal` says why it is nobody's.
    std::string refusal;
};

// What all routes share.
class RouteHost {
public:
    RouteHost(Shard& home, const Timeouts& limits, Keys tags, Lease* shared_under)
        : shard(home), timeouts(limits), keys(std::move(tags)), lease(shared_under) {}
    virtual ~RouteHost() = default;

    virtual Verdict match(const Route& route) = 0;
    // Between checks of a healthy path.
    virtual Nanos check_interval() const = 0;

    bool shared() const { return lease != nullptr; }
    bool may_change() const { return !lease || lease->valid(); }

    Shard& shard;
    const Timeouts timeouts;
    const Keys keys;
    Lease* const lease;  // Null on a single node.
    std::map<std::string, LoadMeter> links;
    Callback on_availability_changed = [] {};
};

class Route : public std::enable_shared_from_this<Route> {
public:
    using State = RouteTable::State;

    Route(RouteHost& host, std::string name, std::unique_ptr<Path> path);

    void start() { supervise(shared_from_this()); }
    // Takes it out of use until it has been identified again. A failed one is tried at once.
    void recheck();
    // The same with a new login, which gives up any lock.
    void restart();
    void fail(const Outcome& why);
    // Closes it for good. It keeps itself alive until its commands are back.
    void retire();
    // Lists it among the paths of an mdisk. It carries nothing until it has been admitted.
    void join(Multipath& mdisk);
    void leave_home();
    // An mdisk has been added that it may belong to.
    void offer_home();

    // `command.answered` runs when it is back.
    void send(Command& command);
    // Outside any queue, and with patience for a busy disk.
    Task<Outcome> read(uint64_t sector, PageSpan data);
    // As the path's, but they wait for the lease for as long as the route is connected.
    Task<Outcome> reserve(ReserveAction action, uint64_t key, uint64_t action_key);
    Task<Outcome> reset();

    // When one more command would end here, counting the load that other mdisks put on the links.
    double finish_time(uint32_t cost) const;
    // True if its estimate is too old to be trusted.
    bool wants_trial() const;
    double recent_bytes() const { return meter_.recent_bytes(host_.shard.now()); }
    Nanos last_answer() const { return last_answer_; }

    bool in(State state) const { return machine_.in(state); }
    bool connected() const { return !in(State::closed) && !down(); }
    bool down() const { return in(State::failed) || in(State::held); }
    // The last state that it came to rest in.
    State shown() const { return shown_; }
    // False while an attempt to open or identify it is due or under way.
    bool settled() const { return settled_; }
    bool idle() const { return in_flight_.empty(); }
    bool is_twin_of(uint64_t serial) const { return twin_of_ == serial; }

    const std::string& name() const { return name_; }
    const std::string& last_error() const { return last_error_; }
    const DiskInfo& info() const { return info_; }
    const Label& label() const { return label_; }
    Nanos label_since() const { return label_since_; }
    Path& path() { return *path_; }
    Multipath* home() const { return home_; }
    // Its registration with the disk in this login, or 0.
    uint64_t key() const { return registered_ ? key_ : 0; }
    bool uses_key(uint64_t key) const { return key == key_; }  // Even one that it is still registering.
    PathStatus status() const;

private:
    using Event = RouteTable::Event;

    Detached supervise(std::shared_ptr<Route> keep_alive);
    Task<Outcome> run_session();
    Task<Outcome> watch();
    Task<> rest();
    Task<Outcome> examine();
    Task<Outcome> admit();
    Task<Outcome> take_disk();
    Task<Outcome> prove_same_disk();
    Task<Outcome> compare_with_witness(std::vector<uint64_t> keys, bool& same);
    Task<Outcome> enrol();
    Task<Outcome> withdraw();
    // False if the session ends first.
    Task<bool> await_lease();
    bool may_lose_commands() const;
    Detached inquire_after_silence(std::shared_ptr<Route> keep_alive);
    Outcome refuse(const std::string& reason);
    bool overtaken() const { return doubted_ || !in(State::checking); }
    void enter(Event event);
    void end_session(Event event, bool writes_may_land = true);
    void on_answer(Command& command);
    void on_attention(const Outcome& attention);
    void check_deadline();

    RouteHost& host_;
    const std::string name_;
    const std::unique_ptr<Path> path_;
    StateMachine<RouteTable> machine_;
    State shown_ = State::closed;
    Access shown_access_ = Access::optimized;
    Multipath* home_ = nullptr;
    DiskInfo info_;
    Label label_;
    Nanos label_since_ = 0;

    Alarm alarm_;
    bool settled_ = false;
    bool doubted_ = false;  // What the check under way has seen so far is out of date.
    bool retired_ = false;
    bool claimed_ = false;
    bool registered_ = false;
    bool told_of_abort_ = false;  // Since it was last idle.
    bool inquiring_ = false;
    uint64_t sessions_ = 0;  // That have ended.
    Nanos quiet_at_ = 0;     // When it was last at rest or without the lease, or its last command came back.
    uint64_t key_ = 0;
    uint64_t twin_of_ = 0;  // The serial of an mdisk that this disk looks like, but is not.
    uint32_t flaps_ = 0;
    Nanos up_since_ = 0;
    Nanos hold_until_ = 0;

    List<Command, OnRoute> in_flight_;  // Oldest first.
    Timer watchdog_;
    Nanos last_answer_ = 0;
    LoadMeter meter_;
    std::vector<LoadMeter*> link_meters_;
    std::string link_names_;
    Nanos latency_ = 0;
    uint64_t sent_ = 0;
    uint64_t commands_ = 0;
    Tally reads_;
    Tally writes_;
    uint64_t errors_ = 0;
    std::string last_error_;
};

}  // namespace svc::backend
