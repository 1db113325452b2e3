#include "vdisk/chore.h"

namespace svc::vdisk {

void Chores::set_enabled(bool enabled) {
    enabled_ = enabled;
    for (Chore& chore : chores_) chore.timer.cancel();
    stir();
}

void Chores::stir() {
    for (Chore& chore : chores_) {
        chore.stirred = true;
        if (!chore.running && !chore.timer.running()) schedule(chore, 0);
    }
}

void Chores::schedule(Chore& chore, Nanos pause) {
    // Never at once: a long row of steps that need no I/O must not keep the shard from its other work.
    if (enabled_)
        chore.timer.start(std::max(pause, microsecond),
                          [this, &chore] { grounds_.errands.spawn(run(chore)); });
}

Task<> Chores::run(Chore& chore) {
    if (!grounds_.steward.has_lease()) co_return schedule(chore, 100 * millisecond);
    chore.stirred = false;
    chore.running = true;
    ++running_;
    const Nanos pause = co_await chore.step();
    chore.running = false;
    if (pause != until_stirred || chore.stirred) schedule(chore, pause);
    if (--running_ == 0) on_rest_();
}

}  // namespace svc::vdisk
