#include "drivers/scsi/berth.h"

#include <utility>

#include "drivers/scsi/it_nexus.h"

namespace svc::scsi {

void Home::arrive(Berth& berth) {
    early_[berth.ticket_.number] = &berth;
    while (const auto next = early_.extract(next_number_)) {
        ++next_number_;
        next.mapped()->claim_seat();
    }
}

// Even a login that has been closed meanwhile ends the one before it.
void Berth::claim_seat() {
    const InitiatorPort& initiator = ticket_.initiator;
    seat_ = home_.seats_
                .try_emplace({initiator.protocol, initiator.name, initiator.isid, ticket_.port.relative_id})
                .first;
    ++seat().berths;
    if (Berth* const older = seat().claimant) older->evict();
    if (state_ == State::ended) return settle();
    seat().claimant = this;
    if (!seat().taken) open();
}

void Berth::open() {
    nexus_ =
        home_.target.open_nexus(ticket_.initiator, ticket_.port, [this] { to_gate_.send(ticket_.evict); });
    if (nexus_ == nullptr) return evict();
    seat().taken = true;
    if (auto* const served = dynamic_cast<ItNexus*>(nexus_)) served->luns_changed.share(ticket_.luns_changed);
    // A transport on this shard may submit or close from inside these calls.
    while (state_ == State::waiting && !held_.empty()) {
        const auto next = held_.front();
        held_.pop_front();
        if (Task* const* const task = std::get_if<Task*>(&next))
            nexus_->submit(**task);
        else
            nexus_->manage(*std::get<TaskManagement*>(next));
    }
    if (state_ == State::waiting) state_ = State::open;
}

void Berth::manage(TaskManagement& request) {
    if (state_ == State::open) return nexus_->manage(request);
    held_.emplace_back(&request);
    settle();
}

void Berth::close() {
    end();
    closing_ = true;
    settle();
}

void Berth::evict() {
    to_gate_.send(ticket_.evict);
    end();
    settle();
}

void Berth::end() {
    if (std::exchange(state_, State::ended) == State::ended) return;
    if (seat_ && seat().claimant == this) seat().claimant = nullptr;
    if (nexus_ != nullptr) nexus_->close([this] { on_nexus_closed(); });
    for (const auto& each : std::exchange(held_, {})) {
        if (Task* const* const task = std::get_if<Task*>(&each))
            turn_away(**task);
        else
            held_.push_back(each);
    }
}

void Berth::on_nexus_closed() {
    nexus_ = nullptr;
    seat().taken = false;
    Berth* const newer = seat().claimant;
    settle();
    if (newer != nullptr) newer->open();
}

void Berth::turn_away(Task& task) {
    task.record.turned_away = true;
    ++turned_away_;
    task.drop();
}

// Once it has ended and its tasks have too, it answers what is left. It may be gone when this returns.
void Berth::settle() {
    if (state_ != State::ended || nexus_ != nullptr || turned_away_ > 0) return;
    for (const auto& each : std::exchange(held_, {})) {
        TaskManagement& request = *std::get<TaskManagement*>(each);
        request.result = TaskManagement::Result::rejected;
        request.done();
    }
    if (!closing_ || !seat_) return;
    if (--seat().berths == 0) home_.seats_.erase(*seat_);
    to_gate_.send(ticket_.closed);
}

}  // namespace svc::scsi
