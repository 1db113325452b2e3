#include "drivers/scsi/guest.h"

#include <utility>

#include "drivers/scsi/it_nexus.h"

namespace svc::scsi {

using wire::le32;

void Guest::reset(ItNexus* nexus) {
    record.execution = nullptr;
    nexus_ = nexus;
    phase_ = Phase::running;
    orphaned_ = delivering_ = false;
    due_bytes_ = filled_bytes_ = 0;
    response_ = {};
}

void Guest::refuse(const wire::Task& message) {
    reset(nullptr);
    phase_ = Phase::ended;
    partner_.send(wire::End{.ending = wire::Ending::unknown, .status = status::busy, .slot = message.slot});
}

void Guest::begin(const wire::Task& message, Bytes data, Path& path) {
    reset(&path.nexus);
    lun = uint64_t{path.lun} << 48;
    std::ranges::copy(message.cdb, cdb.begin());
    attribute = static_cast<TaskAttribute>(message.attribute);
    in_bytes = message.in_bytes.get();
    out_bytes = message.out_bytes.get();
    window_ = message.window.get();
    immediate_ = data;
    nexus_->submit(*this);
    immediate_ = {};
}

void Guest::receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    if (offset + data.size <= immediate_.size()) {
        data.copy_from(&immediate_[offset]);
        return run_queue_.sched_async(wait_, [this] { finish_transfer(true); });
    }
    offset_ = offset;
    data_ = data;
    fetch();
}

void Guest::fetch() {
    due_bytes_ = std::min(data_.size, window_);
    partner_.send(wire::Fetch{.slot = le32(slot_), .offset = le32(offset_), .bytes = le32(due_bytes_)});
    offset_ += due_bytes_;
}

bool Guest::on_data(Bytes data) {
    if (ignores_data()) return true;
    if (data.empty() || data.size() > due_bytes_) return false;
    const auto bytes = static_cast<uint32_t>(data.size());
    data_.subspan(0, bytes).copy_from(data.data());
    data_.remove_prefix(bytes);
    due_bytes_ -= bytes;
    if (data_.size == 0)
        finish_transfer(true);
    else if (due_bytes_ == 0)
        fetch();
    return true;
}

void Guest::send(uint32_t /*offset*/, PageSpan data, CallbackOf<bool> done) {
    done_ = done;
    data_ = data;
    send_pieces();
}

void Guest::respond(const Response& response) {
    response_ = response;
    if (response.data.size == 0 || orphaned_) return end(wire::Ending::status);
    phase_ = Phase::responding;
    data_ = response.data;
    send_pieces();
}

uint32_t Guest::next_piece_bytes() const {
    return std::min({data_.size, window_ - filled_bytes_, Link::max_data_bytes});
}

void Guest::send_pieces() {
    const auto granted = [this] {
        if (send_piece()) send_pieces();
    };
    while (partner_.room().sched_wait_n(next_piece_bytes(), wait_, granted) && send_piece()) {
    }
}

// True if another may follow at once.
bool Guest::send_piece() {
    const PageSpan piece = data_.subspan(0, next_piece_bytes());
    data_.remove_prefix(piece.size);
    filled_bytes_ += piece.size;
    if (phase_ == Phase::responding && data_.size == 0) {
        end(wire::Ending::status, piece);
        return false;
    }
    delivering_ = data_.size == 0 || filled_bytes_ == window_;
    partner_.send(wire::DataIn{.delivers = delivering_, .slot = le32(slot_)}, piece);
    return !delivering_;
}

bool Guest::on_delivered() {
    if (ignores_data()) return true;
    if (!std::exchange(delivering_, false)) return false;
    filled_bytes_ = 0;
    if (data_.size == 0)
        finish_transfer(true);
    else
        send_pieces();
    return true;
}

void Guest::finish_transfer(bool moved) { std::exchange(done_, {})(moved); }

void Guest::cancel_transfer() {
    phase_ = Phase::cancelled;
    wait_cancel(wait_);
    run_queue_.sched_async(wait_, [this] { finish_transfer(false); });
}

void Guest::on_abort() {
    if (phase_ == Phase::responding) return drop();
    if (phase_ == Phase::running) ItNexus::abort(*this);
}

void Guest::end(wire::Ending ending, PageSpan data) {
    phase_ = Phase::ended;
    wait_cancel(wait_);
    if (orphaned_) return run_queue_.sched_async(wait_, [this] { retire(); });
    wire::End message{.ending = ending,
                      .status = response_.status,
                      .sense_bytes = static_cast<uint8_t>(response_.sense.size()),
                      .slot = le32(slot_),
                      .wanted_in_bytes = le32(response_.wanted_in_bytes),
                      .wanted_out_bytes = le32(response_.wanted_out_bytes)};
    std::ranges::copy(response_.sense, message.sense.begin());
    // One that has been raised again since is still to be reported.
    if (const Execution* const execution = record.execution;
        execution != nullptr && execution->path() != nullptr)
        message.attentions.set(execution->taken_attentions() & ~execution->path()->attentions.bits());
    partner_.send(message, data);
}

bool Guest::on_retired() {
    if (phase_ != Phase::ended || orphaned_) return false;
    retire();
    return true;
}

void Guest::on_session_closed() {
    if (std::exchange(orphaned_, true)) return;
    if (phase_ == Phase::responding || phase_ == Phase::ended) {
        wait_cancel(wait_);
        retire();
    }
}

void Guest::retire() {
    phase_ = Phase::idle;
    if (nexus_ != nullptr) nexus_->retire(*this);
}

}  // namespace svc::scsi
