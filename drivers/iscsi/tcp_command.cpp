#include "drivers/iscsi/tcp_command.h"

#include <algorithm>

#include "drivers/iscsi/session.h"
#include "drivers/iscsi/tcp_mover.h"

namespace svc::iscsi {

void TcpCommand::solicit(uint32_t offset, PageSpan room) {
    Header& header = pdu_.head.header = make_header(Opcode::ready_to_transfer, static_cast<uint32_t>(tag));
    header.lun.set(lun);
    header.transfer_tag.set(mover_.next_transfer_tag());
    header.data_sn.set(next_data_sn());
    header.offset.set(offset);
    header.count.set(std::min(room.size, session_.parameters().max_burst_bytes));
    mover_.queue(pdu_, {}, {}, [this](bool sent) {
        if (sent)
            solicited(pdu_.head.header.transfer_tag.get(), pdu_.head.header.count.get());
        else
            transferred(false);
    });
}

void TcpCommand::deliver(uint32_t offset, PageSpan data) { start_data_in(offset, data, false); }

void TcpCommand::conclude() {
    if (response_.data.size > 0)
        start_data_in(response_.data_offset, response_.data, true);
    else
        send_response();
}

void TcpCommand::start_data_in(uint32_t offset, PageSpan data, bool concluding) {
    unsent_ = data;
    unsent_offset_ = offset;
    burst_left_ = 0;
    concluding_ = concluding;
    hurried_ = false;
    send_data_in();
}

void TcpCommand::send_data_in() {
    const Parameters& agreed = session_.parameters();
    if (burst_left_ == 0) burst_left_ = std::min(unsent_.size, agreed.max_burst_bytes);
    const PageSpan segment = unsent_.subspan(0, std::min(burst_left_, agreed.send_segment_bytes));
    unsent_.remove_prefix(segment.size);
    burst_left_ -= segment.size;

    Header& header = pdu_.head.header;
    if (unsent_.size == 0 && concluding_ && response_.status == 0 && response_.sense.empty()) {
        header = status_header(Opcode::data_in);
        header.flags |= flag::has_status;
    } else {
        header = make_header(Opcode::data_in, static_cast<uint32_t>(tag), burst_left_ == 0 ? flag::final : 0);
    }
    header.transfer_tag.set(no_tag);
    header.data_sn.set(next_data_sn());
    header.offset.set(unsent_offset_);
    unsent_offset_ += segment.size;
    mover_.queue(pdu_, {}, segment, [this](bool sent) { on_data_in_sent(sent); });
}

void TcpCommand::on_data_in_sent(bool sent) {
    if (sent && unsent_.size > 0 && !hurried_)
        send_data_in();
    else if (!concluding_)
        transferred(sent && unsent_.size == 0);
    else if (sent && !pdu_.head.header.has(flag::has_status))
        send_response();
    else
        retire();
}

void TcpCommand::send_response() {
    pdu_.head.header = status_header(Opcode::response);
    const auto sense = std::span(sense_segment_).first(write_sense_segment(sense_segment_));
    mover_.queue(pdu_, sense, {}, [this](bool) { retire(); });
}

}  // namespace svc::iscsi
