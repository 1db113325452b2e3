// Fencing by persistent reservation: of this node's earlier logins, and of other nodes. A node whose key is
// taken in passing only registers again, and fences nobody in return.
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

uint64_t Multipath::new_key() { return host_.keys.make(serial_, shard_.random().next()); }

Route* Multipath::witness(const Route& other_than) const {
    Route* best = nullptr;
    for (Route* route : routes_)
        if (route != &other_than && route->key() != 0 &&
            (!best || route->last_answer() > best->last_answer()))
            best = route;
    return best;
}

bool Multipath::needs_proof(const Route& route) const {
    return witness(route) || (route.info().has_reservations && trusts_by_name && !trusts_by_name(route));
}

bool Multipath::is_proof(const Route& route, const std::vector<uint64_t>& keys) const {
    if (!needs_proof(route)) return true;
    // Any key of the system's will do if no path holds one now, or the disk is known only by its WWID. So too
    // for a login that has been admitted before, as another node may have taken all our keys at once.
    if (!witness(route) || trusts_by_name || (host_.shared() && route.key() != 0))
        return std::ranges::any_of(keys, [this](uint64_t key) { return is_system_key(key); });
    return std::ranges::any_of(routes_, [&](const Route* other) { return holds(keys, other->key()); });
}

void Multipath::require_fence(bool writes_in_doubt) {
    if (owned_) require_fence(NodeSet().set(host_.keys.self(), writes_in_doubt));
}

void Multipath::require_fence(NodeSet in_doubt) {
    fence_wanted_ = true;
    in_doubt_ |= in_doubt;
    flush_wanted_ |= in_doubt.any();
    unsettled_ |= in_doubt.any();
}

void Multipath::fence_nodes(NodeSet nodes) {
    if (!owned_ || nodes.none()) return;
    require_fence(nodes);
    update();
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
        const NodeSet in_doubt = std::exchange(in_doubt_, {});
        fence_wanted_ = false;
        Outcome outcome = co_await fence_from(*route, in_doubt);
        const bool fenced = outcome.ok();
        if (fenced && flush_wanted_ && in_doubt_.none()) outcome = co_await flush_through(*route);
        if (outcome.ok()) {
            unsettled_ &= fence_wanted_;
        } else if (owned_) {
            require_fence(fenced ? NodeSet() : in_doubt);
            if (outcome.is(Severity::conflict))
                route->recheck();
            else if (!outcome.is(Severity::lapsed))
                route->fail(outcome);
        }
    }
    fencing_ = false;
    update();
}

Task<Outcome> Multipath::fence_from(Route& route, NodeSet in_doubt) {
    Outcome outcome;
    if (!route.info().scsi) {
        // Our own lock outlasts our writes, and was waited for when it was taken.
        for (uint32_t node = 1; node <= max_nodes && outcome.ok(); ++node)
            if (in_doubt[node] && node != host_.keys.self()) outcome = co_await route.path().outlast(node);
        co_return outcome;
    }
    const bool reserved = route.key() != 0;
    bool aborted = false;
    if (reserved) outcome = co_await preempt(route, in_doubt, aborted);
    if (!outcome.ok() || aborted || in_doubt.none()) co_return outcome;
    // Nothing more gets in by the old logins, but the array may still hold what came before.
    outcome = co_await route.reset();
    if (outcome.is(Severity::unsupported) && !reserved) co_return Outcome{};
    recheck_routes(nullptr);
    co_return outcome;
}

void Multipath::recheck_routes(const Route* but) {
    for (Route* route : routes_)
        if (route != but && route->connected()) route->recheck();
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

// Removes the keys of our ended logins and of the nodes in doubt. `aborted` if their commands went with them.
Task<Outcome> Multipath::preempt(Route& route, NodeSet in_doubt, bool& aborted) {
    const uint64_t own = route.key();
    const uint32_t self = host_.keys.self();
    std::vector<uint64_t> keys;
    Outcome outcome = co_await route.path().read_keys(keys);
    if (!outcome.ok()) co_return outcome;
    if (!holds(keys, own)) co_return Outcome{Severity::conflict, "our registration is gone"};
    std::vector<uint64_t> stale;
    std::vector<uint64_t> siblings;  // Of our other paths, those that have yet to be admitted too.
    bool bystanders = false;
    for (const uint64_t key : keys) {
        const uint32_t node = host_.keys.maker(key, serial_);
        const bool live = std::ranges::any_of(routes_, [key](Route* each) { return each->uses_key(key); });
        if (live && key != own && !holds(siblings, key)) siblings.push_back(key);
        if (node == 0 || live || holds(stale, key)) continue;
        if (node == self || in_doubt[node])
            stale.push_back(key);
        else
            bystanders = true;
    }
    // Where a new login has the old one's port, its key has replaced the one that we would have preempted.
    const bool inherited = in_doubt[self] && route.info().keeps_port;
    if (!stale.empty()) outcome = co_await abort_keys(route, own, stale);
    aborted = outcome.ok() && !stale.empty() && !inherited;
    if (outcome.is(Severity::unsupported)) {
        // Key 0 removes every registration but this one, and the other paths and nodes then register again.
        // tgt, asked to preempt only the key that made the reservation, goes on using that key's freed
        // memory, and it does not tell which key that is.
        outcome = co_await route.reserve(ReserveAction::preempt, own, 0);
        recheck_routes(&route);
    } else if (outcome.ok() && !aborted && bystanders && in_doubt.any()) {
        outcome = co_await spare_reset(route, own, inherited, siblings);
        aborted = outcome.ok();
        if (outcome.is(Severity::unsupported)) outcome = {};
    }
    if (outcome.ok() && !stale.empty())
        shard_.events().raise(events::fenced, object(),
                              fmt::format("{} key{} preempted through {}", stale.size(),
                                          stale.size() == 1 ? "" : "s", route.name()));
    co_return outcome;
}

Task<Outcome> Multipath::abort_keys(Route& route, uint64_t own, const std::vector<uint64_t>& keys) {
    Outcome outcome;
    for (size_t i = 0; i < keys.size() && outcome.ok(); ++i)
        outcome = co_await route.reserve(ReserveAction::preempt_and_abort, own, keys[i]);
    co_return outcome;
}

// A reset would end other nodes' commands too. It is not needed if the array has PREEMPT AND ABORT: whoever
// removed a key that is gone has then aborted its commands. `unsupported` if the array has not.
Task<Outcome> Multipath::spare_reset(Route& route, uint64_t own, bool inherited,
                                     std::vector<uint64_t> siblings) {
    std::vector<uint64_t> keys;
    if (inherited) keys = std::move(siblings);
    // To preempt a key that nobody has is a conflict, which is answer enough.
    keys.push_back(inherited ? own : new_key());
    const Outcome outcome = co_await abort_keys(route, own, keys);
    if (inherited) recheck_routes(nullptr);
    co_return !inherited && outcome.is(Severity::conflict) ? Outcome{} : outcome;
}

}  // namespace svc::backend
