// An errand's dealings with the partner, and the data that it moves between the link and its host.
#include <utility>

#include "drivers/scsi/commands.h"
#include "drivers/scsi/pair.h"

namespace svc::scsi {

using wire::le32;
using wire::le64;

// Others may overtake a write while it fetches, just as they would on a single node: so only a simple one
// does.
void Errand::depart() {
    const bool is_small_write = task_->out_bytes > 0 && task_->out_bytes <= Link::max_data_bytes &&
                                task_->in_bytes == 0 && task_->attribute == TaskAttribute::simple;
    if (!is_small_write) return send_task({});
    enter(Phase::fetching);
    if (prefetched_) return send_with_data();
    transferring_ = true;
    task_->receive(0, buffer_.span(), [this](bool moved) { on_prefetched(moved); });
}

void Errand::on_prefetched(bool moved) {
    transferring_ = false;
    if (fate_ != Fate::none) return end_if_quiet();
    if (!moved) return terminate(sense::data_phase_error);
    prefetched_ = true;
    send_with_data();
}

void Errand::send_with_data() {
    const auto granted = [this] {
        if (detour_->may_send()) return send_task(buffer_.span());
        pair_.partner.room().sched_signal_n(window_);
        come_back();
    };
    if (!detour_->may_send()) return come_back();
    if (pair_.partner.room().sched_wait_n(window_, wait_, granted)) granted();
}

void Errand::send_task(PageSpan data) {
    Path& path = detour_->path;
    pair_.partner.send(wire::Task{.attribute = static_cast<uint8_t>(task_->attribute),
                                  .is_alone = detour_->away == 0,
                                  .slot = le32(slot()),
                                  .login = le64(nexus_->login),
                                  .disk = le64(path.disk.serial),
                                  .in_bytes = le32(task_->in_bytes),
                                  .out_bytes = le32(task_->out_bytes),
                                  .window = le32(window_),
                                  .attentions = le32(path.lend_attentions()),
                                  .cdb = cdb_of(*task_).bytes},
                       data);
    holds_slot_ = true;
    enter(Phase::away);
}

bool Errand::on_fetch(uint32_t offset, uint32_t bytes) {
    if (phase_ != Phase::away) return false;
    if (fate_ != Fate::none) return true;
    if (transferring_ || outgoing_.size > 0 || filled_bytes_ > 0 || bytes == 0 || bytes > window_ ||
        uint64_t{offset} + bytes > task_->out_bytes || (!prefetched_ && offset != moved_bytes_))
        return false;
    if (prefetched_) {
        outgoing_ = buffer_.span().subspan(offset, bytes);
        send_fetched();
    } else {
        task_->receive(offset, buffer_.span().subspan(0, bytes), begin_transfer(true, bytes));
    }
    return true;
}

void Errand::send_fetched() {
    const auto granted = [this] {
        send_piece();
        send_fetched();
    };
    WaitChannel& room = pair_.partner.room();
    while (outgoing_.size > 0 &&
           room.sched_wait_n(std::min(outgoing_.size, Link::max_data_bytes), wait_, granted))
        send_piece();
}

void Errand::send_piece() {
    const PageSpan piece = outgoing_.subspan(0, std::min(outgoing_.size, Link::max_data_bytes));
    outgoing_.remove_prefix(piece.size);
    pair_.partner.send(wire::AboutTask{wire::Type::data_out, le32(slot())}, piece);
}

bool Errand::append(Bytes data) {
    const uint64_t filled = filled_bytes_ + data.size();
    if (transferring_ || outgoing_.size > 0) return false;
    if (data.empty()) return true;
    if (filled > window_ || moved_bytes_ + filled > task_->in_bytes) return false;
    buffer_.span().subspan(filled_bytes_, static_cast<uint32_t>(data.size())).copy_from(data.data());
    filled_bytes_ = static_cast<uint32_t>(filled);
    return true;
}

bool Errand::on_data(Bytes data, bool delivers) {
    if (phase_ != Phase::away) return false;
    if (fate_ != Fate::none) return true;
    if (data.empty() || !append(data)) return false;
    if (!delivers) return true;
    const uint32_t bytes = std::exchange(filled_bytes_, 0);
    task_->send(moved_bytes_, buffer_.span().subspan(0, bytes), begin_transfer(false, bytes));
    return true;
}

CallbackOf<bool> Errand::begin_transfer(bool receives, uint32_t bytes) {
    transferring_ = true;
    return [this, receives, bytes](bool moved) { end_transfer(receives, bytes, moved); };
}

void Errand::end_transfer(bool receives, uint32_t bytes, bool moved) {
    transferring_ = false;
    if (phase_ == Phase::ending) return end_if_quiet();
    if (fate_ != Fate::none) return;
    // The transport may be asked for nothing more, whatever the partner goes on to want.
    if (!moved) return terminate(sense::data_phase_error);
    moved_bytes_ += bytes;
    if (!receives) return pair_.partner.send(wire::AboutTask{wire::Type::delivered, le32(slot())});
    outgoing_ = buffer_.span().subspan(0, bytes);
    send_fetched();
}

bool Errand::on_end(const wire::End& end, Bytes data) {
    using wire::Ending;
    if (phase_ != Phase::away || end.ending > Ending::bounced) return false;
    const bool responds = end.ending <= Ending::unknown && fate_ == Fate::none;
    if (responds && (end.sense_bytes > end.sense.size() || !append(data))) return false;
    if (end.ending == Ending::bounced && (transferring_ || moved_bytes_ > 0 || outgoing_.size > 0))
        return false;

    if (detour_ != nullptr) {
        detour_->path.take_back_attentions(end.attentions.get(), responds);
        if (end.ending == Ending::unknown) detour_->path.lent_attentions = 0;
        if (end.ending == Ending::status) detour_->answered_at = pair_.shard.now();
    }
    if (responds) {
        respond(end);
    } else if (end.ending == Ending::bounced) {
        free_slot();
        if (detour_ != nullptr) detour_->note_bounce();
        come_back();
    } else {
        enter(Phase::ending);
        if (fate_ == Fate::none)
            abort();
        else
            end_if_quiet();
    }
    return true;
}

void Errand::respond(const wire::End& end) {
    enter(Phase::ended);
    sense_ = end.sense;
    if (filled_bytes_ == 0) release_buffer();
    task_->respond({.status = end.status,
                    .sense = Bytes(sense_).first(end.sense_bytes),
                    .wanted_in_bytes = end.wanted_in_bytes.get(),
                    .wanted_out_bytes = end.wanted_out_bytes.get(),
                    .data_offset = moved_bytes_,
                    .data = filled_bytes_ > 0 ? buffer_.span().subspan(0, filled_bytes_) : PageSpan{}});
}

// The owner keeps its task until it hears this, so an abort there is answered only when both sides are quiet.
void Errand::free_slot() {
    if (std::exchange(holds_slot_, false))
        pair_.partner.send(wire::AboutTask{wire::Type::retired, le32(slot())});
}

}  // namespace svc::scsi
