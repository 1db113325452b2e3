// Fencing by persistent reservation. A key is 24 bits for the node, 16 for the mdisk and 24 for the login.
#include <fmt/core.h>

#include <limits>

#include "drivers/backend/events.h"
#include "drivers/backend/multipath.h"

namespace svc::backend {
namespace {

bool holds(const std::vector<uint64_t>& keys, uint64_t key) {
    return std::ranges::find(keys, key) != keys.end();
}

}  // namespace

uint64_t Multipath::new_key() { return key_tag_ << 24 | (shard_.random().next() & 0xff'ffff); }

bool Multipath::has_witness(const Route& other_than) const {
    return std::ranges::any_of(routes_,
                               [&](Route* route) { return route != &other_than && route->key() != 0; });
}

bool Multipath::needs_proof(const Route& route) const {
    return has_witness(route) || (trusts_by_name && !trusts_by_name(route));
}

bool Multipath::is_proof(const Route& route, const std::vector<uint64_t>& keys) const {
    if (!needs_proof(route)) return true;
    // Any key of ours will do if no path holds one now, or the disk is known only by its WWID.
    if (!has_witness(route) || trusts_by_name)
        return std::ranges::any_of(keys, [this](uint64_t key) { return is_own_key(key); });
    return std::ranges::any_of(routes_, [&](const Route* other) { return holds(keys, other->key()); });
}

void Multipath::require_fence(bool writes_in_doubt) {
    if (!owned_) return;
    fence_wanted_ = true;
    writes_in_doubt_ |= writes_in_doubt;
    flush_wanted_ |= writes_in_doubt;
}

bool Multipath::drained() const {
    return std::ranges::all_of(routes_,
                               [](const Route* route) { return route->idle() || !route->connected(); });
}

Detached Multipath::fence() {
    fencing_ = true;
    co_await sleep_for(shard_, 0);
    // A reset would end the good paths' commands without a word. The routes' own deadlines bound this wait.
    co_await poll_until(shard_, std::numeric_limits<Nanos>::max(), [this] { return drained(); });
    Route* freshest = first_active_route();
    for (Route* route : routes_)
        if (route->in(Route::State::active) && route->last_answer() > freshest->last_answer())
            freshest = route;
    if (freshest && fence_wanted_) {
        const std::shared_ptr<Route> route = freshest->shared_from_this();
        const bool writes_in_doubt = std::exchange(writes_in_doubt_, false);
        fence_wanted_ = false;
        Outcome outcome = co_await fence_from(*route, writes_in_doubt);
        const bool fenced = outcome.ok();
        if (fenced && flush_wanted_) outcome = co_await flush_through(*route);
        if (!outcome.ok()) {
            require_fence(writes_in_doubt && !fenced);
            if (outcome.is(Severity::conflict))
                route->recheck();
            else
                route->fail(outcome);
        }
    }
    fencing_ = false;
    update();
}

Task<Outcome> Multipath::fence_from(Route& route, bool writes_in_doubt) {
    Outcome outcome;
    if (!route.info().scsi) co_return outcome;  // Its lock outlasts its writes.
    const bool reserved = route.key() != 0;
    bool aborted = false;
    if (reserved) outcome = co_await preempt_stale_keys(route, aborted);
    if (!outcome.ok() || aborted || !writes_in_doubt) co_return outcome;
    // Nothing more gets in by the old login, but the array may still hold what came before.
    outcome = co_await route.path().reset();
    if (outcome.is(Severity::unsupported) && !reserved) co_return Outcome{};
    for (Route* each : routes_)
        if (each->connected()) each->recheck();
    co_return outcome;
}

// A write that was never answered may be only in the disk's cache. If it were read from there and then lost,
// the data would go back in time, and a map could outlast what it points to.
Task<Outcome> Multipath::flush_through(Route& route) {
    flush_wanted_ = false;
    const Outcome outcome = co_await route.path().flush();
    if (outcome.ok() || outcome.is(Severity::unsupported)) co_return Outcome{};
    if (!outcome.is_final()) {
        flush_wanted_ = true;
        co_return outcome;
    }
    // Asking again would not save it, and the rest of the disk must stay readable.
    shard_.events().raise(events::disk_error, object(), "flushing earlier writes: " + outcome.text());
    co_return Outcome{};
}

Task<Outcome> Multipath::preempt_stale_keys(Route& route, bool& aborted) {
    const uint64_t own = route.key();
    std::vector<uint64_t> keys;
    Outcome outcome = co_await route.path().read_keys(keys);
    if (!outcome.ok()) co_return outcome;
    if (!holds(keys, own)) co_return Outcome{Severity::conflict, "our registration is gone"};
    std::erase_if(keys, [this](uint64_t key) {
        return !is_own_key(key) ||
               std::ranges::any_of(routes_, [key](Route* live) { return live->uses_key(key); });
    });
    if (keys.empty()) co_return outcome;
    for (size_t i = 0; i < keys.size() && outcome.ok(); ++i)
        outcome = co_await route.path().reserve(ReserveAction::preempt_and_abort, own, keys[i]);
    aborted = outcome.ok();
    if (outcome.is(Severity::unsupported)) {
        // Key 0 removes every registration but this one, and our other paths then register again. tgt, asked
        // to preempt only the key that made the reservation, goes on using that key's freed memory.
        outcome = co_await route.path().reserve(ReserveAction::preempt, own, 0);
        for (Route* other : routes_)
            if (other != &route && other->connected()) other->recheck();
    }
    if (outcome.ok())
        shard_.events().raise(events::fenced, object(),
                              fmt::format("{} keys preempted through {}", keys.size(), route.name()));
    co_return outcome;
}

}  // namespace svc::backend
