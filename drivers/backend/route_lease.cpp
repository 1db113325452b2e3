// What a route does because other nodes share its disk: it changes nothing there without the lease, and it
// notices when another node's fence has ended its commands without a word.
#include "drivers/backend/multipath.h"
#include "drivers/backend/route.h"

namespace svc::backend {
namespace {

constexpr Nanos session_check_interval = 100 * millisecond;

}  // namespace

Task<bool> Route::await_lease() {
    while (connected() && !host_.may_change()) {
        Alarm alarm(host_.shard);
        WaitEntry entry;
        host_.lease->await_renewal(entry, [&alarm] { alarm.ring(); });
        co_await alarm.sleep(session_check_interval);
        wait_cancel(entry);
        quiet_at_ = host_.shard.now();
    }
    co_return connected();
}

Task<Outcome> Route::reserve(ReserveAction action, uint64_t key, uint64_t action_key) {
    for (;;) {
        const bool still_connected = co_await await_lease();
        if (!still_connected) co_return path_closed;
        const Outcome outcome = co_await path_->reserve(action, key, action_key);
        if (!outcome.is(Severity::lapsed)) co_return outcome;
    }
}

Task<Outcome> Route::reset() {
    for (;;) {
        const bool still_connected = co_await await_lease();
        if (!still_connected) co_return path_closed;
        const Outcome outcome = co_await path_->reset();
        if (!outcome.is(Severity::lapsed)) co_return outcome;
    }
}

// The kernel keeps attentions to itself, and sees to its own commands.
bool Route::may_lose_commands() const {
    return host_.shared() && info_.scsi && !info_.keeps_port && !info_.answers_aborted;
}

// Left to the timeout, the loss would fail the path and call for a reset, which would do the same to the
// others.
Detached Route::inquire_after_silence([[maybe_unused]] std::shared_ptr<Route> keep_alive) {
    inquiring_ = true;
    const uint64_t session = sessions_;
    const auto still_waiting = [&] { return sessions_ == session && !idle(); };
    if (!told_of_abort_) {
        const Outcome outcome = co_await path_->poke();
        if (sessions_ == session && outcome.is(Severity::attention)) on_attention(outcome);
    }
    if (std::exchange(told_of_abort_, false) && still_waiting() && in(State::checking)) {
        const uint64_t last = sent_;
        // An abort overtakes commands that have not left yet. This question goes behind them.
        Outcome outcome = co_await path_->poke();
        if (sessions_ == session && outcome.is(Severity::attention)) on_attention(outcome);
        // The attention is no promise that they have ended. This is one, and it touches no other login.
        if (!outcome.is(Severity::lost) && still_waiting()) outcome = co_await path_->abort_own();
        if (outcome.ok() && still_waiting() && sent_ == last) end_session(Event::close, false);
    }
    inquiring_ = false;
}

}  // namespace svc::backend
