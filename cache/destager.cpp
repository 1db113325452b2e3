#include "cache/destager.h"

#include <utility>

#include "cache/write_back.h"

namespace svc::cache {
namespace {

constexpr uint32_t max_runs = 256;
constexpr uint32_t full_load = max_runs * DestageRun::least_load;
// Gathering and sending a run takes the shard's time, so hosts get a turn between them.
constexpr uint32_t max_turn_load = 256;
constexpr Nanos tick_period = 250 * millisecond;
constexpr Nanos idle_after = second;
constexpr uint32_t trickle_runs_per_tick = 4;

}  // namespace

Destager::Destager(Shard& shard, Quota& quota, Callback stuck_changed)
    : shard_(shard),
      quota_(quota),
      stuck_changed_(stuck_changed),
      runs_(shard.run_queue(), max_runs),
      drip_(shard, quota),
      ticker_(shard) {}

Destager::~Destager() {
    wait_cancel(pump_entry_);
    wait_cancel(turn_entry_);
}

void Destager::count_stuck(int64_t change) {
    stuck_pages_ = static_cast<uint32_t>(stuck_pages_ + change);
    if (change != 0) stuck_changed_();
}

uint64_t Destager::percent_dirty() const {
    return 100 * (dirty_pages_ - stuck_pages_) / (quota_.limit - stuck_pages_);
}

void Destager::note_write(WriteBack& vdisk) {
    last_write_ = shard_.now();
    if (!vdisk.linked()) enlist(vdisk);
    if (percent_dirty() >= 50 || quota_.has_waiters() || hurried_) kick();
}

void Destager::schedule(WriteBack& vdisk) {
    if (!vdisk.linked() || vdisk.is_pressing()) enlist(vdisk);
    kick();
}

void Destager::enlist(WriteBack& vdisk) {
    vdisk.unlink();
    (vdisk.is_pressing() ? pressing_ : background_).push_back(vdisk);
    if (!ticker_.running()) ticker_.start(idle_after, [this] { tick(); });
}

void Destager::kick() {
    if (!pump_entry_.linked()) shard_.run_queue().sched_async(pump_entry_, [this] { pump(); });
}

void Destager::tick() {
    trickle_runs_ = load_ == 0 ? trickle_runs_per_tick : 0;
    pump();
    trickle_runs_ = 0;
    if (!background_.empty() || !pressing_.empty()) ticker_.start(tick_period, [this] { tick(); });
}

uint32_t Destager::background_limit() const {
    const uint64_t percent = percent_dirty();
    if (quota_.has_waiters() || percent >= 90 || hurried_) return full_load;
    // The level settles where destage just keeps up, so reads find as few writes ahead of them as can be.
    const uint32_t by_level = percent < 50 ? 0 : DestageRun::least_load << (percent - 50) / 5;
    return std::max(by_level, shard_.now() - last_write_ >= idle_after ? full_load / 4 : 0);
}

void Destager::pump() {
    for (bool sent = true; sent && (turn_load_ < max_turn_load || trickle_runs_ > 0);) {
        sent = load_ < full_load && send_from(pressing_);
        if (load_ < background_limit() || trickle_runs_ > 0) {
            sent |= send_from(background_);
            if (trickle_runs_ > 0) --trickle_runs_;
        }
    }
    if (turn_load_ > 0 && !turn_entry_.linked())
        shard_.end_of_turn().sched_async(turn_entry_, [this] { end_turn(); });
}

void Destager::end_turn() {
    if (std::exchange(turn_load_, 0) >= max_turn_load) kick();
}

bool Destager::send_from(List<WriteBack>& vdisks) {
    while (!vdisks.empty() && !vdisks.front().has_work()) vdisks.pop_front();
    if (vdisks.empty() || !runs_.slots().sched_try()) return false;
    WriteBack& vdisk = vdisks.front();
    DestageRun& run = runs_.take();
    run.started = shard_.now();
    vdisk.start_run(run);
    turn_load_ += run.load();
    load_ += run.load();
    enlist(vdisk);
    return true;
}

void Destager::on_run_ended(DestageRun& run) {
    load_ -= run.load();
    runs_.give_back(run);
    if (dirty_pages_ == stuck_pages_) drip_.release_if_unwanted();
    kick();
}

}  // namespace svc::cache
