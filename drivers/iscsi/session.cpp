#include "drivers/iscsi/session.h"

#include <algorithm>
#include <utility>

#include "core/log.h"

namespace svc::iscsi {
namespace {

// Replies that a host has not taken. One that has not yet proved who it is gets little.
constexpr size_t max_backlog_bytes = 256 << 10;
constexpr size_t max_stranger_backlog_bytes = 16 << 10;

constexpr uint32_t ping_tag = 0;

bool takes_status_sn(const Header& header) {
    switch (header.opcode()) {
        case Opcode::data_in: return header.has(flag::has_status);
        case Opcode::nop_in: return header.task_tag.get() != no_tag;
        default: return header.opcode() != Opcode::ready_to_transfer;
    }
}

}  // namespace

Session::Session(SessionTable& table, std::unique_ptr<Mover> mover, const Endpoints& endpoints)
    : table_(table),
      mover_(std::move(mover)),
      endpoints_(endpoints),
      login_(table.target(), table.shard().random(), endpoints_),
      staging_{table.staging()} {}

void Session::start() {
    if (mover_->start(*this)) return;
    fire(Event::close);
    mover_closed_ = true;
    end_if_closed();
}

void Session::fire(Event event) {
    const State state = machine_.fire(shard(), event);
    listening_ = state != State::logging_out && state != State::parting && state != State::closing;
    if (state != State::reinstating) idle_seconds_ = 0;
    if (state == State::reinstating || state == State::closing) table_.forget_stranger(*this);
}

// Seconds are counted and not measured, so that a pause of the whole node expires nobody.
void Session::tick() {
    ++idle_seconds_;
    if (machine_.in(State::closing)) return;
    if (!mover_->tick()) return close("it stopped reading");
    if (machine_.in(State::logging_in) || machine_.in(State::reinstating)) {
        if (idle_seconds_ <= login_seconds) return;
        return close(machine_.in(State::logging_in) ? "it took too long to log in"
                                                    : "its previous session has yet to end");
    }
    if (idle_seconds_ > silence_seconds) return close("it fell silent");
    if (!machine_.in(State::serving)) return;
    // On a slow link the others rightly wait their turn.
    if (!awaiting_data_.empty() && awaiting_data_.front().tick() > data_out_seconds)
        return close("it did not send the data of a write");
    if (idle_seconds_ == ping_after_seconds) send_nop(ping_tag);
}

const char* Session::check_header(const Header& header) const {
    const bool is_login = header.opcode() == Opcode::login_request;
    if (machine_.in(State::logging_in) != is_login || machine_.in(State::reinstating))
        return is_login ? "it tried to log in twice" : "it sent something other than a login";
    if (header.data_length.get() > max_segment_bytes_) return "it sent a longer PDU than was agreed";
    if (header.opcode() >= Opcode::nop_in) return "it sent a PDU that only a target may send";
    if (mover_->backlog_bytes() > (nexus_ != nullptr ? max_backlog_bytes : max_stranger_backlog_bytes) &&
        header.opcode() != Opcode::data_out)
        return "it sends requests without reading the replies";
    return nullptr;
}

void Session::begin_pdu(const Header& header, std::span<const std::byte> extra_headers) {
    heard_ = true;
    if (const char* fault = check_header(header)) return close(fault);
    const Opcode opcode = header.opcode();
    if (opcode == Opcode::data_out) return begin_data_out(header);
    const bool numbered = opcode <= Opcode::logout_request && opcode != Opcode::login_request;
    if (numbered && !header.immediate() && !take_command_sn(header)) return;
    if (opcode == Opcode::command && machine_.in(State::serving) &&
        (!header.immediate() || live_commands_ + numbers_.promised() < command_capacity))
        return begin_command(header, extra_headers);
    in_request_ = true;
    request_ = header;
    request_data_.clear();
}

bool Session::take_command_sn(const Header& header) {
    using enum CommandNumbers::Verdict;
    switch (numbers_.take(header)) {
        case in_turn: return true;
        case outside_window: break;  // The standard has it ignored in silence.
        case aborted: reopen_window(); break;
        case after_gap: close("it skipped a command number"); break;
    }
    return false;
}

void Session::begin_command(const Header& header, std::span<const std::byte> extra_headers) {
    Command& command = mover_->take_command();
    if (const char* fault = command.begin(header, extra_headers)) {
        mover_->give_back(command);
        return close(fault);
    }
    ++live_commands_;
    ++unanswered_commands_;
    if (header.data_length.get() > 0) receiver_ = &command;
    nexus_->submit(command);
}

void Session::begin_data_out(const Header& header) {
    // Data that nobody awaits is for a command that was aborted, and is dropped.
    for (Command& command : awaiting_data_) {
        if (!command.awaits(header)) continue;
        if (const char* fault = command.begin_data_out(header)) return close(fault);
        receiver_ = &command;
        return;
    }
}

void Session::take_data(std::span<const std::byte> bytes) {
    if (receiver_ != nullptr) {
        receiver_->take_data(bytes);
    } else if (in_request_) {
        // Only a ping may be longer, and its echo is cut short.
        const size_t kept = std::min(bytes.size(), max_text_bytes + 1 - request_data_.size());
        request_data_.append(reinterpret_cast<const char*>(bytes.data()), kept);
    }
}

void Session::end_pdu() {
    if (!machine_.in(State::logging_in)) idle_seconds_ = 0;
    if (receiver_ != nullptr)
        std::exchange(receiver_, nullptr)->end_pdu();
    else if (std::exchange(in_request_, false))
        on_request();
}

void Session::forget_data(Command& command) {
    command.unlink();
    if (receiver_ == &command) receiver_ = nullptr;
}

void Session::release_statuses() {
    if (receiver_ != nullptr) receiver_->release_status();
    for (Command& command : awaiting_data_) command.release_status();
}

void Session::retire(Command& command) {
    nexus_->retire(command);
    mover_->give_back(command);
    --live_commands_;
    reopen_window();
}

// An aborted command sends no status, so nothing else may come to tell the host that it can go on.
void Session::reopen_window() {
    if (numbers_.promised() > 0 || !machine_.in(State::serving)) return;
    widen_window();
    if (numbers_.promised() > 0) send_nop(no_tag);
}

// It never promises a command for which there is no memory.
void Session::widen_window() {
    const uint32_t window = nexus_ != nullptr ? command_window : 1;
    numbers_.promise(
        std::min(window - std::min(window, unanswered_commands_), command_capacity - live_commands_));
}

void Session::stamp(Header& header) {
    const bool takes_number = takes_status_sn(header);
    if (takes_number || header.opcode() != Opcode::data_in) header.sn.set(status_sn_);
    if (takes_number) ++status_sn_;
    widen_window();
    header.expected_sn.set(numbers_.expected());
    header.max_command_sn.set(numbers_.highest());
}

void Session::send(const Header& header, std::string_view data) { mover_->send(header, data, {}); }

void Session::part_with(const Header& header, std::string_view why, std::string_view data) {
    log_end(why);
    fire(Event::last_word);
    close_nexus();
    mover_->send(header, data, [this] { close({}); });
}

void Session::log_end(std::string_view why) {
    // Port scans and discoveries would drown the log.
    if (std::exchange(end_logged_, true) || !heard_ || machine_.in(State::discovering)) return;
    const std::string& name = login_.initiator().name;
    log::info("iscsi: {} {} at {}: {}", machine_.in(State::logging_in) ? "refused" : "ended the session of",
              name.empty() ? "an initiator" : name, endpoints_.peer.text(), why);
}

void Session::close(std::string_view why) {
    if (machine_.in(State::closing)) return;
    log_end(why);
    fire(Event::close);
    mover_->close([this] {
        mover_closed_ = true;
        end_if_closed();
    });
    close_nexus();
}

void Session::close_nexus() {
    if (nexus_ == nullptr) {
        if (seat_ != nullptr) table_.leave(*std::exchange(seat_, nullptr), *this, !wait_cancel(wait_));
    } else if (!std::exchange(nexus_closing_, true)) {
        nexus_->close([this] { on_nexus_closed(); });
        release_statuses();
    }
}

void Session::on_nexus_closed() {
    ASSERT(live_commands_ == 0 && managements_.empty());
    nexus_ = nullptr;
    table_.leave(*std::exchange(seat_, nullptr), *this, true);
    if (machine_.in(State::logging_out))
        answer_logout();
    else
        end_if_closed();
}

void Session::end_if_closed() {
    if (mover_closed_ && nexus_ == nullptr)
        shard().run_queue().sched_async(wait_, [this] { table_.destroy(*this); });
}

}  // namespace svc::iscsi
