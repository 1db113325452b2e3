#include "drivers/backend/multipath.h"

#include <fmt/core.h>

#include <limits>

#include "drivers/backend/events.h"

namespace svc::backend {
namespace {

constexpr uint32_t max_hardware_errors = 4;
constexpr uint32_t attempts_on_one_path = 3;

bool is_good(const Route* route) {
    return route->shown() == Route::State::active || route->shown() == Route::State::standby;
}

}  // namespace

Multipath::Multipath(RouteHost& host, MultipathClient& client, uint64_t serial)
    : host_(host),
      shard_(host.shard),
      client_(client),
      serial_(serial),
      retry_timer_(shard_),
      no_path_timer_(shard_),
      stall_timer_(shard_) {}

void Multipath::submit(Command& command) {
    command.first_sent = shard_.now();
    command.attempts = command.hardware_errors = 0;
    command.avoid = nullptr;
    send(command);
}

Route& Multipath::choose(const Command& command) {
    const size_t count = best_group_.size();
    if (count == 1) return *best_group_.front();
    Route* best = nullptr;
    double best_time = std::numeric_limits<double>::infinity();
    ++turn_;  // Ties go round too.
    for (size_t i = 0; i < count; ++i) {
        Route* route = best_group_[(turn_ + i) % count];
        if (route == command.avoid) continue;
        if (balancer == Balancer::round_robin || route->wants_trial()) return *route;
        if (const double time = route->finish_time(command.cost()); time < best_time) {
            best = route;
            best_time = time;
        }
    }
    return *best;
}

void Multipath::send(Command& command) {
    // It was queued before the disk was given up, and that may hold someone else's data by now.
    if (!owned_ && command.changes_disk()) return client_.on_finished(command, Status::offline);
    Route& route = choose(command);
    ++sent_;
    command.answered = [this, &route, &command] { on_answer(route, command); };
    route.send(command);
}

void Multipath::on_answer(Route& route, Command& command) {
    --sent_;
    // An answer that comes while the path is in doubt may be another disk's.
    const bool trusted = route.in(Route::State::active);
    if (!trusted) return retry(route, command);
    switch (command.outcome.severity) {
        case Severity::ok:
            if (window_ < max_queue_depth && ++successes_ >= window_) {
                ++window_;
                successes_ = 0;
            }
            client_.on_finished(command, Status::ok);
            break;
        case Severity::medium: fail(command, Status::medium_error); break;
        case Severity::no_space: fail(command, Status::no_space); break;
        case Severity::failed: fail(command, Status::failed); break;
        case Severity::unsupported:
            // There are other ways to zero, and a discard is only a hint.
            if (command.has_data())
                fail(command, Status::failed);
            else
                client_.on_finished(command, Status::failed);
            break;
        default: return retry(route, command);
    }
    if (!waiting_.empty()) send_waiting();
}

void Multipath::retry(Route& route, Command& command) {
    const Outcome& outcome = command.outcome;
    if (outcome.is(Severity::lapsed)) command.first_sent = shard_.now();
    const Nanos age = shard_.now() - command.first_sent;
    if (outcome.is(Severity::hardware) && ++command.hardware_errors >= max_hardware_errors) {
        fail(command, Status::failed);
    } else if (!online_ || age > host_.timeouts.no_path + 3 * host_.timeouts.io) {
        fail(command, online_ ? Status::failed : Status::offline);
    } else {
        const bool elsewhere =
            ++command.attempts % attempts_on_one_path == 0 || outcome.is(Severity::hardware);
        command.avoid = elsewhere ? &route : nullptr;
        // At once for the first time, then from 1 ms to 128 ms.
        command.not_before =
            shard_.now() + ((millisecond << std::min(command.attempts - 1, 8U)) - millisecond) / 2;
        waiting_.push_back(command);
    }
    if (outcome.is(Severity::queue_full)) {
        window_ = std::clamp(sent_, 1U, window_);
        successes_ = 0;
    }
    if ((outcome.is(Severity::attention) || outcome.is(Severity::conflict)) && route.in(Route::State::active))
        route.recheck();
    send_waiting();
}

void Multipath::fail(Command& command, Status status) {
    if (status != Status::offline && shard_.now() >= next_error_event_) {
        next_error_event_ = shard_.now() + second;
        shard_.events().raise(
            events::disk_error, object(),
            fmt::format("{} {} sectors at {}: {}", command.changes_disk() ? "writing" : "reading",
                        command.sectors, command.sector, command.outcome.text()));
    }
    client_.on_finished(command, status);
}

void Multipath::send_waiting() {
    Nanos next = std::numeric_limits<Nanos>::max();
    for (Command& command : waiting_) {
        if (!ready()) break;
        if (command.not_before > shard_.now()) {
            next = std::min(next, command.not_before);
        } else {
            List<Command>::remove(command);
            send(command);
        }
    }
    if (next != std::numeric_limits<Nanos>::max())
        retry_timer_.start(next - shard_.now(), [this] { send_waiting(); });
}

void Multipath::set_owned(bool owned, bool used_before) {
    owned_ = owned;
    fence_wanted_ = flush_wanted_ = owned;
    unsettled_ = owned && used_before;
    in_doubt_ = NodeSet().set(host_.keys.self(), unsettled_);
    if (!owned && std::exchange(reported_offline_, false))
        shard_.events().clear(events::mdisk_offline, object());
    if (!owned) return shard_.events().clear(events::path_down, object());
    for (const Route* route : routes_)
        if (route->down())
            shard_.events().raise(events::path_down, object(),
                                  fmt::format("path {} is failed: {}", route->name(), route->last_error()));
}

void Multipath::add_route(Route& route) {
    routes_.insert(std::ranges::upper_bound(routes_, route.name(), {}, &Route::name), &route);
}

void Multipath::remove_route(Route& route) {
    std::erase(routes_, &route);
    if (!is_good(&route) && std::ranges::all_of(routes_, is_good))
        shard_.events().clear(events::path_down, object());
    on_route_changed();
}

Route* Multipath::first_active_route() const {
    const auto found =
        std::ranges::find_if(routes_, [](Route* route) { return route->in(Route::State::active); });
    return found == routes_.end() ? nullptr : *found;
}

void Multipath::on_route_changed() {
    best_group_.clear();
    // A path that is only being checked again keeps its group's place, or each attention would be a failover.
    Access best = Access::non_optimized;
    for (const Route* route : routes_)
        if (route->shown() == Route::State::active && route->connected())
            best = std::min(best, route->info().access);
    for (Route* route : routes_)
        if (route->in(Route::State::active) && route->info().access == best) best_group_.push_back(route);
    update();
}

void Multipath::shut_down() {
    shut_down_ = true;
    wait_cancel(renewal_);
    give_up();
}

void Multipath::update() {
    if (shut_down_) return;
    if (fence_wanted_ && !fencing_ && has_active_route()) fence();
    has_lease();  // To hear of its renewal.
    if (can_send()) {
        no_path_timer_.cancel();
        stall_timer_.cancel();
        long_stalled_ = false;
        online_ = true;
        absence.clear();
        if (std::exchange(reported_offline_, false)) {
            shard_.events().clear(events::mdisk_offline, object());
            shard_.events().raise(events::mdisk_online, object(), routes_.front()->name());
        }
        send_waiting();
    } else if (online_ && !no_path_timer_.running()) {
        no_path_timer_.start(host_.timeouts.no_path, [this] { on_no_path(); });
        time_stall();
    }
    // Nothing waits for an unmanaged disk, so it has no time of grace.
    const auto in_use = [](const Route* route) { return route->shown() == Route::State::active; };
    if (!owned_ && online_ && std::ranges::none_of(routes_, in_use)) return give_up();
    client_.on_paths_changed();
}

void Multipath::on_no_path() {
    if (!has_lease()) return;
    give_up();
    report_if_offline();
}

void Multipath::time_stall() {
    stall_timer_.start(std::max(host_.timeouts.no_path / 10, millisecond), [this] {
        if (!online_ || !has_lease()) return;
        long_stalled_ = true;
        time_stall();
        client_.on_long_stall();
    });
}

void Multipath::recall(bool (*is_meant)(const Command&)) {
    for (Command& command : waiting_) {
        if (!is_meant(command)) continue;
        List<Command>::remove(command);
        client_.on_finished(command, Status::offline);
    }
}

bool Multipath::has_lease() {
    if (host_.may_change()) return true;
    if (!renewal_.linked() && !shut_down_) host_.lease->await_renewal(renewal_, [this] { on_renewal(); });
    return false;
}

// Time without the lease is not held against the disk.
void Multipath::on_renewal() {
    for (Command& command : waiting_) command.first_sent = shard_.now();
    no_path_timer_.cancel();
    update();
}

void Multipath::give_up() {
    online_ = false;
    no_path_timer_.cancel();
    while (!waiting_.empty()) client_.on_finished(waiting_.pop_front(), Status::offline);
    client_.on_paths_changed();
}

void Multipath::report_if_offline() {
    if (online_ || !owned_) return;
    reported_offline_ = true;
    shard_.events().raise(events::mdisk_offline, object(), offline_reason());
}

std::string Multipath::offline_reason() const {
    if (!absence.empty()) return absence;
    for (const Route* route : routes_)
        if (!route->last_error().empty()) return fmt::format("{}: {}", route->name(), route->last_error());
    return routes_.empty() ? "no entry of [backend] paths leads to it" : "none of its paths is active";
}

void Multipath::report_path(const std::string& change, bool good) {
    shard_.events().raise(events::path_changed, object(), change);
    if (!good && owned_) shard_.events().raise(events::path_down, object(), change);
    if (std::ranges::all_of(routes_, is_good)) shard_.events().clear(events::path_down, object());
}

bool Multipath::claim_failover() {
    const auto may_serve = [](const Route* route) {
        return route->in(Route::State::active) || route->in(Route::State::checking);
    };
    if (!owned_ || shard_.now() < next_failover_ || std::ranges::any_of(routes_, may_serve)) return false;
    next_failover_ = shard_.now() + host_.timeouts.probe;
    return true;
}

void Multipath::describe(MdiskStatus& status) const {
    double total = 0;
    const auto carried = [](const Route* route) { return is_good(route) ? route->recent_bytes() : 0; };
    for (const Route* route : routes_) total += carried(route);
    status.fencing = "none";
    bool reserved = false;
    for (const Route* route : routes_) {
        status.paths.push_back(route->status());
        if (total > 0) status.paths.back().share = carried(route) / total;
        if (route->shown() != Route::State::active) continue;
        ++status.active_paths;
        reserved |= route->key() != 0;
        if (owned_ && !route->info().scsi) status.fencing = "lock";
        if (owned_ && host_.shared()) status.fencing = "lease";
    }
    if (reserved) status.fencing = "reservation";
    if (!online_) {
        status.reason = offline_reason();
    } else {
        const bool whole = status.active_paths > 0 && std::ranges::all_of(routes_, is_good);
        status.state = whole ? MdiskState::online : MdiskState::degraded;
    }
}

}  // namespace svc::backend
