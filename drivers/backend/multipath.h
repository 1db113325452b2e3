// All the paths of one mdisk. It gives each command the path that will finish it first, sends it again as its
// error demands, and fences failed paths. From the moment that a path fails until it is fenced nothing at all
// is sent, so a write that is stuck on it cannot land after any later request, even one that comes long after
// the mdisk gave the write up.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "drivers/backend/route.h"

namespace svc::backend {

class MultipathClient {
public:
    virtual ~MultipathClient() = default;
    virtual void on_finished(Command& command, Status status) = 0;
    // Any of `ready`, `online` and the routes may have changed.
    virtual void on_paths_changed() = 0;
    // Again and again, while `is_long_stalled`.
    virtual void on_long_stall() = 0;
};

class Multipath {
public:
    Multipath(RouteHost& host, MultipathClient& client, uint64_t serial);
    ~Multipath() { wait_cancel(renewal_); }

    void submit(Command& command);
    // True if a new command would be sent at once. If only the lease is lacking, the client hears of its
    // renewal.
    bool ready() { return can_send() && sent_ < window_ && has_lease(); }
    // Stays true for `Timeouts::no_path` after the last path has failed.
    bool online() const { return online_; }
    bool is_stalled() const { return !can_send(); }
    // It has been so for a tenth of that time.
    bool is_long_stalled() const { return long_stalled_; }
    // Fails some of what is waiting.
    void recall(bool (*is_meant)(const Command&));
    // Goes offline for good.
    void shut_down();
    // Fails what is waiting, and is offline until it can send again.
    void give_up();
    // Raises the alert if it is ours and offline; from now on, its return is an event too.
    void report_if_offline();
    std::string offline_reason() const;
    void describe(MdiskStatus& status) const;

    // Ours to lock, reserve and write. `used_before`: an earlier process may have left writes in flight.
    void set_owned(bool owned, bool used_before);
    bool owned() const { return owned_; }
    bool fencing() const { return fencing_; }
    // Sends nothing more until their writes can no longer land.
    void fence_nodes(NodeSet nodes);
    // False while some write may still land that nobody waits for.
    bool settled() const { return !unsettled_; }
    uint64_t serial() const { return serial_; }
    const std::vector<Route*>& routes() const { return routes_; }
    Route* first_active_route() const;
    bool has_active_route() const { return first_active_route() != nullptr; }
    // Made for this mdisk, by this node or by another of its cluster.
    bool is_system_key(uint64_t key) const { return host_.keys.maker(key, serial_) != 0; }

    Balancer balancer = Balancer::dynamic;
    std::string absence;  // Why a disk that looked like this one was not taken for it.
    // True if a route may be an image-mode mdisk's first although the disk holds none of our keys.
    std::function<bool(const Route&)> trusts_by_name;

    // For routes.
    void add_route(Route& route);
    void remove_route(Route& route);
    void on_route_changed();
    void report_path(const std::string& change, bool good);
    void require_fence(bool writes_in_doubt);
    // True, for one standby route at a time, if it should ask the array to make it active.
    bool claim_failover();
    uint64_t new_key();
    // Another route that holds a key, which the real disk must then know; or null.
    Route* witness(const Route& other_than) const;
    bool needs_proof(const Route& route) const;
    bool is_proof(const Route& route, const std::vector<uint64_t>& keys) const;

private:
    bool can_send() const { return !best_group_.empty() && !fence_wanted_ && !fencing_; }
    EventObject object() const { return {EventObject::Type::mdisk, serial_}; }
    Route& choose(const Command& command);
    void send(Command& command);
    void send_waiting();
    void on_answer(Route& route, Command& command);
    void retry(Route& route, Command& command);
    void fail(Command& command, Status status);
    void update();
    void on_no_path();
    void time_stall();
    bool has_lease();
    void on_renewal();

    void require_fence(NodeSet in_doubt);
    bool drained() const;
    Detached fence();
    Task<Outcome> fence_from(Route& route, NodeSet in_doubt);
    void recheck_routes(const Route* but);
    Task<Outcome> flush_through(Route& route);
    Task<Outcome> preempt(Route& route, NodeSet in_doubt, bool& aborted);
    Task<Outcome> abort_keys(Route& route, uint64_t own, const std::vector<uint64_t>& keys);
    Task<Outcome> spare_reset(Route& route, uint64_t own, bool inherited, std::vector<uint64_t> siblings);

    RouteHost& host_;
    Shard& shard_;
    MultipathClient& client_;
    const uint64_t serial_;
    std::vector<Route*> routes_;      // By name.
    std::vector<Route*> best_group_;  // The active ones in the best ALUA state.
    uint32_t turn_ = 0;

    List<Command> waiting_;
    uint32_t sent_ = 0;
    uint32_t window_ = max_queue_depth;  // Shrinks on TASK SET FULL.
    uint32_t successes_ = 0;             // Since the window last changed.
    Timer retry_timer_;
    Timer no_path_timer_;
    Timer stall_timer_;
    WaitEntry renewal_;
    Nanos next_failover_ = 0;
    Nanos next_error_event_ = 0;

    bool owned_ = false;
    bool online_ = false;
    bool long_stalled_ = false;
    bool shut_down_ = false;
    bool reported_offline_ = false;
    bool fence_wanted_ = false;
    NodeSet in_doubt_;  // Those whose writes the next fence must stop, this node among them.
    bool unsettled_ = false;
    bool flush_wanted_ = false;
    bool fencing_ = false;
};

}  // namespace svc::backend
