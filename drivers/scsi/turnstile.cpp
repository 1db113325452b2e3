#include "drivers/scsi/turnstile.h"

#include <algorithm>

#include "drivers/scsi/disk.h"
#include "drivers/scsi/throttling.h"

namespace svc::scsi {

bool Turnstile::pass(Toll& toll, WaitEntry& entry, Callback resume) {
    const auto applies = [&toll](const std::shared_ptr<Throttle>& throttle) {
        return throttle->commands.applies_to(toll.commands) || throttle->bytes.applies_to(toll.bytes);
    };
    if (std::ranges::none_of(throttles_, applies) || (line_.empty() && book(toll))) return true;
    entry.resume = resume;
    toll.since = shard_.now();
    toll.turnstile = this;
    toll.entry = &entry;
    line_.push_back(toll);
    return false;
}

// False if it has to wait for the timer.
bool Turnstile::book(const Toll& toll) {
    // A handover waits for these commands, and holds up all others of the disk meanwhile.
    if (disk_.route != Route::local) return true;
    const Nanos now = shard_.now();
    Nanos due = now;
    for (const auto& throttle : throttles_)
        due = std::max(
            {due, throttle->commands.book(now, toll.commands), throttle->bytes.book(now, toll.bytes)});
    if (due == now) {
        throttling_.note_use(throttles_, toll);
        return true;
    }
    timer_.start(due - now, [this] {
        throttling_.note_use(throttles_, line_.front());
        release_first();
        advance();
    });
    return false;
}

// With a refund, or a host that kept aborting its commands would push everyone else's ever further out.
void Turnstile::cancel_booking() {
    if (line_.empty()) return;
    timer_.cancel();
    for (const auto& throttle : throttles_) {
        throttle->commands.refund(line_.front().commands);
        throttle->bytes.refund(line_.front().bytes);
    }
}

void Turnstile::release_first() {
    Toll& toll = line_.pop_front();
    toll.delay += shard_.now() - toll.since;
    shard_.run_queue().sched_async(*toll.entry, toll.entry->resume);
}

void Turnstile::advance() {
    while (!line_.empty() && book(line_.front())) release_first();
}

void Turnstile::leave(Toll& toll) {
    if (&toll != &line_.front()) return toll.unlink();
    cancel_booking();
    toll.unlink();
    advance();
}

void Turnstile::set_throttles(Throttles throttles) {
    cancel_booking();
    throttles_ = std::move(throttles);
    advance();
}

void Turnstile::on_route_changed() {
    if (disk_.route == Route::local) return;
    cancel_booking();
    advance();
}

}  // namespace svc::scsi
