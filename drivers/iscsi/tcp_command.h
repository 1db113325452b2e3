// A command's data over TCP: R2T to ask for it, Data-In to deliver it. It has one PDU queued at a time.
#pragma once

#include <array>

#include "drivers/iscsi/command.h"
#include "drivers/iscsi/tcp_writer.h"

namespace svc::iscsi {

class TcpMover;

class TcpCommand final : public Command {
public:
    TcpCommand(Session& session, TcpMover& mover) : Command(session), mover_(mover) {}

private:
    void solicit(uint32_t offset, PageSpan room) override;
    void deliver(uint32_t offset, PageSpan data) override;
    void hurry() override { hurried_ = true; }
    void conclude() override;

    void start_data_in(uint32_t offset, PageSpan data, bool concluding);
    void send_data_in();
    void on_data_in_sent(bool sent);
    void send_response();

    TcpMover& mover_;
    OutgoingPdu pdu_;
    PageSpan unsent_;
    uint32_t unsent_offset_ = 0;
    uint32_t burst_left_ = 0;
    bool concluding_ = false;
    bool hurried_ = false;
    std::array<std::byte, max_sense_segment_bytes> sense_segment_;
};

}  // namespace svc::iscsi
