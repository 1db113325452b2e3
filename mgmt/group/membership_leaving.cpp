// Membership: planned stops, on the side that stops and on the side that stays.
#include <utility>

#include "cache/cache.h"
#include "core/log.h"
#include "mgmt/group/membership.h"

namespace svc::group {
namespace {

// How long a stop waits for an arbiter that says nothing, on top of a lease.
constexpr Nanos arbiter_patience = 3 * second;
constexpr Nanos rest_patience = 2 * second;

}  // namespace

void Membership::hand_over(std::function<void()> done) {
    handed_over_ = std::move(done);
    begin_leaving();
}

void Membership::leave(std::function<void(bool)> done) {
    left_ = std::move(done);
    begin_leaving();
}

void Membership::begin_leaving() {
    review_later();
    if (std::exchange(leaving_, true)) return;
    last_answer_ = leaving_since_ = now();
    if (routing_) Message{.kind = Message::Kind::leaving}.send(around_.link);
    ownership_.set_leaving(options_.node);
    if (in(State::inviting) || in(State::copying) || in(State::joining)) disconnect();
}

void Membership::review_later() {
    if (!review_entry_.linked()) around_.shard.run_queue().sched_async(review_entry_, [this] { review(); });
}

void Membership::review() {
    if (in(State::alone) || (in(State::paired) && !ownership_.awaits_any())) settled_in_ = true;
    // A partner whose configuration is behind cannot ask for every vdisk.
    const bool handing_over = paired() && ownership_.yields() && ownership_.owns_any() &&
                              !ownership_.stuck() &&
                              (now() < leaving_since_ + arbiter_patience || ownership_.moves_any());
    if (handed_over_ && !handing_over) std::exchange(handed_over_, {})();
    if (left_ && !handing_over) review_leaving();
}

void Membership::review_leaving() {
    const bool healthy = paired();
    if (healthy) last_answer_ = now();  // It needs no arbiter.
    const bool no_arbiter = now() - last_answer_ > options_.lease + arbiter_patience;
    switch (machine_.state()) {
        case State::waiting:
        case State::stopped: return stop();
        case State::alone: return drain_alone(no_arbiter);
        case State::taking_over:
            if (states_.disk_failing()) return stop();
            break;
        case State::paired:
            if (healthy && ownership_.yields()) return ownership_.owns_any() ? stop() : say_goodbye();
            break;
        case State::departing:
            // Not before the partner hangs up: it may not know yet that its proposal has won.
            if (!connected_ || !grants_.held()) {
                if (!cache_counts_ || grants_.hopeless()) return stop();
            }
            break;
        default: break;
    }
    if (no_arbiter) stop();
}

void Membership::drain_alone(bool no_arbiter) {
    // The layers under the cache survive a crash, so they are not waited for long.
    const bool rested = rest_by_ != 0 && (!ownership_.owns_any() || now() >= rest_by_);
    if ((!cache_counts_ && rested) || drain_failed_ || no_arbiter) return stop();
    if (std::exchange(draining_, true)) return;
    around_.cache.drain([this](Status status) {
        drain_failed_ = status != Status::ok;
        if (!drain_failed_ && !in(State::stopped)) {
            rest_by_ = now() + rest_patience;
            ownership_.rest();
        }
        poll();
        review_later();
    });
}

void Membership::say_goodbye() {
    fire(Event::depart);
    ownership_.set_departed(options_.node);
    send_unsettled(around_.link, around_.environment.unsettled_mdisks());
    Message{.kind = Message::Kind::goodbye}.send(around_.link);
}

// The partner keeps its copies until they are drained, so no write is ever in one cache alone.
void Membership::on_goodbye() {
    // If two goodbyes cross, the leader stops last.
    if (!machine_.allows(Event::dismiss) || (in(State::departing) && !ownership_.leads())) return;
    fire(Event::dismiss);
    log::info("the partner is stopping; draining the cache");
    ownership_.set_departed(partner_.node);
    mirror_.set_write_back(false);
    around_.cache.drain([this, then = transitions_](Status) {
        if (transitions_ != then) return;
        partner_ready_ = true;
        poll();
    });
}

void Membership::stop() {
    // A proposal that is on its way may list this cache yet.
    const bool spare = !cache_counts_ && !in(State::claiming);
    if (!in(State::stopped)) {
        fire(Event::stop);
        disconnect();
    }
    std::exchange(left_, {})(spare);
}

}  // namespace svc::group
