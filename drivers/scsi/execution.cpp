// An execution's life: how it starts, moves data, drives the device and ends.
#include "drivers/scsi/execution.h"

#include <utility>

#include "drivers/scsi/commands.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

void Execution::begin(ItNexus& nexus, Path* path, Task& task) {
    task_ = &task;
    nexus_ = &nexus;
    source_path_ = destination_path_ = path_ = path;
    source_ = destination_ = disk_ = path != nullptr ? &path->disk : nullptr;
    phase_ = Phase::running;
    attribute_ = task.attribute;
    std::memcpy(&cdb, task.cdb.data(), sizeof cdb);
    fua = has_written_ = backwards_ = hurried_ = has_paid_ = has_missed_ = false;
    wanted_in_bytes = wanted_out_bytes = moved_bytes_ = cursor = taken_attentions_ = 0;
    source_distance_ = block_bytes_ = 0;
    toll_.delay = 0;
    io_.status = Status::ok;
    began_at_ = inventory_.shard.now();
    if (path != nullptr) {
        disk_->add_user();
        path->executions.push_back(*this);
        if (!path->enter(*this)) return;
    }
    dispatch(*this);
}

template <Execution::Resume next>
bool Execution::check_lease() {
    Pair* const pair = inventory_.pair.get();
    if (pair == nullptr || pair->lease.valid()) return true;
    pair->await_lease(wait_, [this] {
        if (!inventory_.pair->lease.valid()) return fail(sense::port_unavailable);
        (this->*next)();
    });
    return false;
}

void Execution::start() { dispatch(*this); }

void Execution::wake() {
    inventory_.shard.run_queue().sched_async(wait_, [this] {
        if (check_lease<&Execution::start>()) start();
    });
}

Sense Execution::take_attention() {
    const uint32_t before = path_->attentions.bits();
    const Sense sense = nexus_->take_attention(*path_);
    taken_attentions_ = before & ~path_->attentions.bits();
    return sense;
}

void Execution::abort() {
    if (phase_ == Phase::running) {
        stop(false);
        phase_ = saving_ ? Phase::cancelling : Phase::ended;
        if (saving_) return;
        release_what_is_idle();
        return task_->drop();
    }
    if (phase_ == Phase::transferring) stop(false);
    phase_ = Phase::cancelling;
    task_->cancel_transfer();
}

void Execution::terminate(Sense sense) {
    if (phase_ == Phase::running) return fail(sense);
    if (phase_ != Phase::transferring) return;
    stop(false);
    phase_ = Phase::terminating;
    verdict_ = sense;
}

bool Execution::hurry(const Disk& disk) {
    if (suspended_ || (disk_ != &disk && !copies_with(disk))) return false;
    if (std::exchange(hurried_, true)) return true;
    terminate(sense::interrupted);
    return false;
}

// No further step will run: leaves every queue, and lets the commands behind this one start.
void Execution::stop(bool succeeded) {
    if (toll_.linked()) toll_.turnstile->leave(toll_);
    wait_cancel(wait_);
    unlock();
    if (path_ != nullptr) path_->leave(*this);
    if (copy_status != nullptr)
        std::exchange(copy_status, nullptr)->state =
            succeeded ? CopyStatus::State::completed : CopyStatus::State::failed;
}

// After the end, for all but the pages that go out with the status.
void Execution::release_what_is_idle() {
    if (suspended_) return;
    release_pages();
    if (copying_) stop_copying();
    if (std::exchange(has_turn_, false)) disk_->turn.sched_signal();
    if (task_ != nullptr) return;
    ListLink<OnPath>::unlink();
    if (disk_ != nullptr) disk_->remove_user();
    inventory_.executions.give_back(*this);
}

void Execution::retire() {
    ASSERT(phase_ == Phase::ended);
    return_nexus_share();
    task_ = nullptr;
    release_what_is_idle();
}

void Execution::forget_path() {
    ListLink<OnPath>::unlink();
    path_ = nullptr;
    path_share_ = 0;
}

bool Execution::resume() {
    suspended_ = false;
    if (phase_ != Phase::ended) return true;
    release_what_is_idle();
    return false;
}

void Execution::respond(uint8_t status, Bytes sense, PageSpan last_data) {
    const Response response{status, sense, wanted_in_bytes, wanted_out_bytes, moved_bytes_, last_data};
    if (phase_ == Phase::running) stop(status == status::good);
    if (path_ != nullptr) count(status == status::good);
    phase_ = Phase::ended;
    if (last_data.size == 0)
        release_what_is_idle();
    else if (nexus_share_ != path_share_)
        restore_nexus_share();
    task_->respond(response);
}

void Execution::succeed(PageSpan last_data) { respond(status::good, {}, last_data); }

// The residual then tells the host how much did move.
void Execution::fail_with(uint8_t status, Bytes sense) {
    wanted_in_bytes = std::min(wanted_in_bytes, moved_bytes_);
    wanted_out_bytes = std::min(wanted_out_bytes, moved_bytes_);
    respond(status, sense);
}

Bytes Execution::encoded(Sense sense) {
    return encode(sense, disk_ != nullptr && disk_->modes.descriptor_sense, sense_);
}

void Execution::fail(Sense sense) { fail_with(status::check_condition, encoded(sense)); }

void Execution::conflict() { fail_with(status::reservation_conflict, {}); }

void Execution::refuse_short_data() {
    respond(status::check_condition, encoded(sense::invalid_field_in_information_unit));
}

void Execution::receive(PageSpan data, Step next) {
    if (Errand* const errand = task_->record.errand) {
        errand->copy_data(moved_bytes_, data);
        moved_bytes_ += data.size;
        return next(*this);
    }
    task_->receive(moved_bytes_, data, begin_transfer(data.size, next));
}

void Execution::send(PageSpan data, Step next) {
    task_->send(moved_bytes_, data, begin_transfer(data.size, next));
}

CallbackOf<bool> Execution::begin_transfer(uint32_t bytes, Step next) {
    if (nexus_share_ != path_share_) restore_nexus_share();
    phase_ = Phase::transferring;
    next_ = next;
    return [this, bytes](bool moved) { end_transfer(moved, bytes); };
}

void Execution::end_transfer(bool moved, uint32_t bytes) {
    if (moved) moved_bytes_ += bytes;
    if (phase_ == Phase::terminating) return fail(verdict_);
    if (phase_ == Phase::cancelling) {
        phase_ = Phase::ended;
        return task_->drop();
    }
    phase_ = Phase::running;
    if (!moved) return fail(sense::data_phase_error);
    proceed();
}

void Execution::take_turn(Step next) {
    next_ = next;
    const auto granted = [this] {
        has_turn_ = true;
        proceed();
    };
    if (disk_->turn.sched_wait(wait_, granted)) granted();
}

void Execution::save(SavedState next, std::function<void(bool)> saved) {
    suspended_ = saving_ = true;
    disk_->save(std::move(next), [this, saved = std::move(saved)](bool durable) {
        saving_ = false;
        if (phase_ == Phase::cancelling) {
            phase_ = Phase::ended;
            task_->drop();
        }
        saved(durable);
    });
}

void Execution::confirm(Step next) {
    if (!inventory_.pair) return next(*this);
    next_ = next;
    suspended_ = true;
    inventory_.pair->partner.confirm(inventory_.completions.make([this] {
        if (resume() && check_lease<&Execution::proceed>()) proceed();
    }));
}

void Execution::lock(Step next) {
    next_ = next;
    if (destination_->lock.acquire(hold_, piece_sector_, piece_sector_ + io_.sectors,
                                   RangeLock::Mode::exclusive, then<&Execution::proceed>()))
        proceed();
}

void Execution::unlock() {
    if (hold_.linked()) destination_->lock.release(hold_);
}

void Execution::read(Step next) {
    // Each read of a copy is a command of its own, which a new reservation may bar.
    if (copying_ && source_path_->access < Access::read) return conflict();
    next_ = next;
    io_.data = for_read_.span();
    submit(*source_, Operation::read, piece_sector_ + source_distance_);
}

void Execution::write(Step next, Operation operation) {
    io_.data = for_write_.span();
    change(operation, next);
}

void Execution::unmap(Step next) {
    take_whole_extent();
    const auto paid = [this, next] { change(Operation::unmap, next); };
    if (!path_->turnstile || pay(*path_, 0, paid)) paid();
}

void Execution::query(Step next) {
    take_whole_extent();
    next_ = next;
    submit(*disk_, Operation::query, piece_sector_);
}

void Execution::flush(Step next) {
    next_ = next;
    io_.sectors = 0;
    io_.data = {};
    submit(*disk_, Operation::flush, 0);
}

void Execution::change(Operation operation, Step next) {
    next_ = next;
    io_.operation = operation;
    RangeLock& ranges = destination_->lock;
    if (!ranges.has_exclusive() || hold_.linked() ||
        ranges.acquire(hold_, piece_sector_, piece_sector_ + io_.sectors, RangeLock::Mode::shared,
                       then<&Execution::submit_change>()))
        submit_change();
}

void Execution::submit_change() {
    // A reservation may have come while this waited for its data. SPC lets a command that has begun to
    // write finish; each write of a copy is a command of its own.
    if (!has_written_ || copying_) {
        if (destination_path_->access < Access::write) return conflict();
        if (destination_->modes.write_protect) return fail(sense::software_write_protected);
    }
    has_written_ = true;
    submit(*destination_, io_.operation, piece_sector_);
    if (!hold_.exclusive) unlock();
}

void Execution::submit(Disk& disk, Operation operation, uint64_t sector) {
    io_.operation = operation;
    io_.sector = sector;
    if (io_.end() > disk.device.sectors()) return fail(sense::lba_out_of_range);  // It has shrunk.
    const bool reads = operation == Operation::read || operation == Operation::query;
    io_.fua = fua || (!reads && disk.modes.write_through);
    io_.owner = disk.serial;
    io_.hit = false;
    io_.done = [this] {
        if (resume() && check_lease<&Execution::finish_io>()) finish_io();
    };
    suspended_ = true;
    disk.device.submit(io_);
}

void Execution::finish_io() {
    if (io_.status != Status::ok) return fail(sense_of_io());
    has_missed_ |= !io_.hit;
    proceed();
}

Sense Execution::sense_of_io() const {
    if (io_.status == Status::no_space) return sense::space_allocation_failed;
    if (io_.status == Status::write_protected) return sense::write_protected;
    if (io_.status == Status::space_pending) return sense::space_allocation_in_progress;
    // Any other sense would be taken for news of the LUN that the copy was sent to.
    if (copying_) return sense::third_party_device_failure;
    if (io_.status == Status::offline) return sense::manual_intervention_required;
    if (io_.status != Status::medium_error) return sense::internal_target_failure;
    return io_.operation == Operation::read ? sense::unrecovered_read_error : sense::record_not_found;
}

}  // namespace svc::scsi
