#include "drivers/iscsi/iser_mover.h"

#include <algorithm>

#include "drivers/iscsi/session.h"

namespace svc::iscsi {
namespace {

// Data and a status for every command of the window.
constexpr uint32_t send_slots = 2 * command_window - 1;

static_assert(sizeof(IserHeaders) + max_receive_segment_bytes(Transport::iser) <= rdma::max_message_bytes);

}  // namespace

bool IserMover::start(Session& session) {
    session_ = &session;
    const auto request = read_struct<IserGreeting>(connection_->request().private_data);
    may_invalidate_ = request && (request->flags & IserGreeting::no_remote_invalidation) == 0;
    IserGreeting answer{.flags = IserGreeting::no_zero_based_addresses};
    if (!may_invalidate_) answer.flags |= IserGreeting::no_remote_invalidation;
    return connection_->accept(*this, bytes_of(answer), send_slots);
}

void IserMover::enter_full_feature(const Parameters& /*parameters*/) {
    commands_.emplace(session_->shard().run_queue(), command_capacity);
}

Command& IserMover::take_command() {
    ASSERT(commands_->slots().sched_try());
    IserCommand& command = commands_->take(*session_, *connection_);
    command.use_buffers(arriving_, may_invalidate_);
    return command;
}

void IserMover::give_back(Command& command) { commands_->give_back(static_cast<IserCommand&>(command)); }

void IserMover::on_message(std::span<const std::byte> message) {
    if (!session_->listening()) return;
    const auto headers = read_struct<IserHeaders>(message);
    if (!headers || (headers->iser.flags & IserHeader::kind_bits) != IserHeader::carries_pdu)
        return session_->close("it sent a message that is not an iSCSI PDU");
    const auto rest = message.subspan(sizeof(IserHeaders));
    const size_t extra_bytes = size_t{4} * headers->pdu.extra_header_words;
    const size_t data_bytes = headers->pdu.data_length.get();
    if (rest.size() < extra_bytes + data_bytes) return session_->close("it sent a PDU that is cut short");

    arriving_ = headers->iser;
    session_->begin_pdu(headers->pdu, rest.first(extra_bytes));
    if (!session_->listening()) return;
    if (data_bytes > 0) session_->take_data(rest.subspan(extra_bytes, data_bytes));
    session_->end_pdu();
}

void IserMover::on_broken(const char* why) { session_->close(why); }

void IserMover::send(const Header& header, std::string_view data, Callback sent) {
    const auto copy = copied_pdus_.emplace(copied_pdus_.end());
    copy->headers.pdu = header;
    copy->headers.pdu.data_length.set(static_cast<uint32_t>(data.size()));
    copy->message.resize(sizeof(IserHeaders) + data.size());
    std::ranges::copy(std::as_bytes(std::span(data)), copy->message.begin() + sizeof(IserHeaders));
    copy->sent = sent;
    backlog_bytes_ += sizeof(CopiedPdu) + copy->message.size();

    const auto stamp = [this, copy] {
        session_->stamp(copy->headers.pdu);
        std::ranges::copy(bytes_of(copy->headers), copy->message.begin());
    };
    copy->dma.start(*connection_, {.message = copy->message, .stamp = stamp}, [this, copy](bool left) {
        const Callback then = copy->sent;
        backlog_bytes_ -= sizeof(CopiedPdu) + copy->message.size();
        copied_pdus_.erase(copy);
        if (left && then) then();
    });
}

}  // namespace svc::iscsi
