#include "drivers/iscsi/tcp_mover.h"

#include <algorithm>
#include <cerrno>
#include <utility>

#include "core/error.h"
#include "core/log.h"

namespace svc::iscsi {
namespace {

// Large sends are cheaper, so a connection that is alone gets all of a turn's bytes. One that has had its
// share waits for EPOLLOUT, which puts it behind every other that is ready.
size_t share_bytes(const Reactor& reactor) {
    constexpr int turn_bytes = 2 << 20;
    constexpr int least_bytes = 128 << 10;
    return std::max(turn_bytes / std::max(reactor.crowd(), 1), least_bytes);
}

}  // namespace

bool TcpMover::start(Session& session) {
    session_ = &session;
    reader_.emplace(session, shared_buffer_);
    try {
        watch_.emplace(reactor_, socket_.get(), EPOLLIN, [this](uint32_t events) { on_ready(events); });
        watch_->allow_guessing();
    } catch (const Error& error) {
        log::warning("iscsi: dropped a new connection: {}", error.what());
    }
    return watch_.has_value();
}

void TcpMover::enter_full_feature(const Parameters& parameters) {
    reader_->use_digests(parameters);
    writer_.use_digests(parameters);
    commands_.emplace(reactor_.shard().run_queue(), command_capacity);
}

Command& TcpMover::take_command() {
    ASSERT(commands_->slots().sched_try());
    return commands_->take(*session_, *this);
}

void TcpMover::give_back(Command& command) { commands_->give_back(static_cast<TcpCommand&>(command)); }

void TcpMover::send(const Header& header, std::string_view data, Callback sent) {
    const auto copy = copied_pdus_.emplace(copied_pdus_.end());
    copy->pdu.head.header = header;
    copy->data = data;
    copy->sent = sent;
    backlog_bytes_ += sizeof(CopiedPdu) + data.size();
    queue(copy->pdu, std::as_bytes(std::span(copy->data)), {}, [this, copy](bool left) {
        const Callback then = copy->sent;
        backlog_bytes_ -= sizeof(CopiedPdu) + copy->data.size();
        copied_pdus_.erase(copy);
        if (left && then) then();
    });
}

void TcpMover::queue(OutgoingPdu& pdu, std::span<const std::byte> bytes, PageSpan pages,
                     CallbackOf<bool> sent) {
    pdu.bytes = bytes;
    pdu.pages = pages;
    pdu.sent = sent;
    session_->stamp(pdu.head.header);
    writer_.push(pdu);
    if (!awaits_room_) flush_soon();
}

void TcpMover::on_ready(uint32_t events) {
    if ((events & EPOLLOUT) != 0) flush_soon();
    if (events == EPOLLOUT) return;
    if (session_->listening())
        reader_->read_from(socket_.get());
    else if ((events & (EPOLLERR | EPOLLHUP)) != 0)
        session_->close("it hung up");
    update_watch();
}

void TcpMover::flush_soon() {
    if (!flush_.linked()) reactor_.shard().end_of_turn().sched_async(flush_, [this] { flush(); });
}

void TcpMover::flush() {
    if (!socket_) return writer_.fail_all();
    const auto outcome = writer_.empty() ? TcpWriter::Outcome::all_taken
                                         : writer_.write_to(socket_.get(), share_bytes(reactor_));
    if (outcome == TcpWriter::Outcome::failed) return session_->close(errno_text(errno));
    awaits_room_ = socket_ && outcome == TcpWriter::Outcome::must_wait;
    if (awaits_room_)
        wait_cancel(flush_);
    else if (!writer_.empty())
        flush_soon();
    update_watch();
}

void TcpMover::update_watch() {
    if (watch_) watch_->set_events((session_->listening() ? EPOLLIN : 0U) | (awaits_room_ ? EPOLLOUT : 0U));
}

bool TcpMover::tick() {
    const bool moved = std::exchange(sent_at_last_tick_, writer_.sent_count()) != writer_.sent_count();
    stalled_seconds_ = moved || writer_.empty() ? 0 : stalled_seconds_ + 1;
    return stalled_seconds_ < stall_seconds;
}

void TcpMover::close(Callback closed) {
    watch_.reset();
    socket_.reset();
    awaits_room_ = false;
    closed_ = closed;
    reactor_.shard().run_queue().sched_async(closing_, [this] {
        writer_.fail_all();
        closed_();
    });
}

}  // namespace svc::iscsi
