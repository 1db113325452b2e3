// An errand's life at home: how it waits, gets its buffer and ends.
#include "drivers/scsi/errand.h"

#include <utility>

#include "drivers/scsi/commands.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

Errand::Errand(Pair& pair) : pair_(pair), timer_(pair.shard) {}

void Errand::begin(Detour& detour, Task& task, uint64_t number) {
    task_ = &task;
    nexus_ = &detour.path.nexus;
    detour_ = &detour;
    number_ = number;
    deadline_ = pair_.shard.now() + pair_.options.patience;
    fate_ = Fate::none;
    prefetched_ = false;
    window_ = std::min(std::max(task.in_bytes, task.out_bytes), pair_.max_window_bytes());
    moved_bytes_ = filled_bytes_ = 0;
    outgoing_ = {};
    phase_ = Phase::waiting;
}

uint32_t Errand::slot() const { return pair_.errands.index_of(*this); }

// Keeps the detour's line and counts in step.
void Errand::enter(Phase next) {
    const Phase last = std::exchange(phase_, next);
    timer_.cancel();
    if (detour_ == nullptr) return;
    const auto is_away = [](Phase phase) { return phase == Phase::away || phase == Phase::lost; };
    detour_->fetching += int{next == Phase::fetching} - int{last == Phase::fetching};
    detour_->away += int{is_away(next)} - int{is_away(last)};
    detour_->lost += int{next == Phase::lost} - int{last == Phase::lost};
    ListLink<InLine>::unlink();
    if (next == Phase::waiting) detour_->put_back(*this);
    detour_->wake();
}

void Errand::limit_wait() {
    if (phase_ == Phase::waiting) timer_.start(deadline_ - pair_.shard.now(), [this] { on_deadline(); });
}

// A line that moves is only slow, as behind a throttle, and another path would be no faster.
void Errand::on_deadline() {
    deadline_ = detour_->answered_at + pair_.options.patience;
    detour_->may_send() && deadline_ > pair_.shard.now() ? limit_wait() : refuse();
}

bool Errand::take_buffer() {
    const Callback granted = [this] {
        awaits_stage_ = false;
        detour_->wake();
    };
    while (window_ > 0 && !awaits_stage_ && stage_ != pages) {
        if (++stage_ == pages) {
            awaits_stage_ = !pair_.buffers.acquire(buffer_, PageLease::Purpose::write, 0, window_, granted);
        } else {
            WaitChannel& share = stage_ == path_share ? detour_->share : *nexus_->forward_share;
            awaits_stage_ = !share.sched_wait_n(buffer_pages(), wait_, granted);
        }
    }
    return !awaits_stage_;
}

void Errand::release_buffer() {
    if (stage_ == pages) pair_.buffers.release(buffer_);
    if (std::exchange(awaits_stage_, false)) {
        wait_cancel(wait_);
        --stage_;
    }
    if (stage_ >= host_share) nexus_->forward_share->sched_signal_n(buffer_pages());
    if (stage_ >= path_share && detour_ != nullptr) detour_->share.sched_signal_n(buffer_pages());
    stage_ = nothing;
}

void Errand::run_here() {
    Task& task = *task_;
    Path& path = detour_->path;
    enter(Phase::running_here);
    if (!prefetched_) retire();
    path.nexus.start(task, &path);
}

void Errand::bounce() {
    enter(Phase::ended);
    static_cast<Guest*>(task_)->bounce();
}

void Errand::refuse() {
    if (runs_without_owner(cdb_of(*task_))) return run_here();
    terminate(sense::port_unavailable);
}

void Errand::abort() { seal(Fate::drop); }

void Errand::terminate(Sense sense) {
    if (fate_ != Fate::none || !owes_status()) return;
    verdict_ = sense;
    seal(Fate::fail);
}

// No more data will move, and whatever the partner answers is ignored.
void Errand::seal(Fate fate) {
    const bool was_sealed = std::exchange(fate_, fate) != Fate::none;
    if (fate == Fate::drop && transferring_) task_->cancel_transfer();
    if (phase_ == Phase::waiting) release_buffer();
    wait_cancel(wait_);
    if (phase_ == Phase::away) {
        if (!was_sealed) pair_.partner.send(wire::AboutTask{wire::Type::abort, wire::le32(slot())});
    } else if (phase_ != Phase::lost) {
        end_if_quiet();
    }
}

void Errand::end_if_quiet() {
    enter(transferring_ ? Phase::ending : Phase::ended);
    if (transferring_) return;
    release_buffer();
    if (fate_ == Fate::drop) return task_->drop();
    const bool descriptor_sense = detour_ != nullptr && detour_->path.disk.modes.descriptor_sense;
    task_->respond({.status = status::check_condition, .sense = encode(verdict_, descriptor_sense, sense_)});
}

// For one that has had no effect anywhere.
void Errand::come_back() {
    if (fate_ != Fate::none) return end_if_quiet();
    filled_bytes_ = 0;
    enter(Phase::waiting);
    limit_wait();
}

// If the host heard now that a write has ended, it could send a newer one through the partner, ahead of this.
void Errand::on_session_closed() {
    holds_slot_ = false;
    if (phase_ != Phase::away) return;
    wait_cancel(wait_);
    outgoing_ = {};
    const bool may_write = task_->out_bytes > 0 || writes_blocks(cdb_of(*task_));
    if (fate_ == Fate::none && (may_write || transferring_ || moved_bytes_ > 0)) {
        fate_ = Fate::fail;
        verdict_ = sense::interrupted;
    }
    if (!may_write) return come_back();
    enter(Phase::lost);
    timer_.start(pair_.options.patience, [this] { end_if_quiet(); });
}

void Errand::settle_if_lost() {
    if (phase_ == Phase::lost) end_if_quiet();
}

void Errand::forget_detour() {
    ListLink<OnDetour>::unlink();
    detour_ = nullptr;
    if (!pair_.partner.in_doubt()) on_decided();
}

// With no detour, it will hear of no route.
void Errand::on_decided() {
    if (detour_ == nullptr) settle_if_lost();
}

void Errand::retire() {
    release_buffer();
    free_slot();
    ListLink<OnDetour>::unlink();
    task_->record.errand = nullptr;
    pair_.errands.give_back(*this);
}

}  // namespace svc::scsi
