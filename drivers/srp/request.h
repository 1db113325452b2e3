// The request machine: one SCSI command or task management request, from its arrival until its response is
// acknowledged. Only then is a task retired, so no data or status can follow the answer to an abort, even on
// another channel.
#pragma once

#include <array>
#include <span>

#include "core/state_machine.h"
#include "drivers/rdma/dma.h"
#include "drivers/scsi/transport.h"
#include "drivers/srp/descriptor_table.h"
#include "drivers/srp/wire.h"

namespace svc::srp {

class Channel;

struct RequestTable {
    SVC_MACHINE("srp_request",
                (free, active, data_wait, status_wait, drop_wait, abort_wait, manage_wait, answer_wait),
                (command, transfer, moved, respond, drop, retire, hold, aborted, manage, answer, sent))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {free, command, active},
            {active, transfer, data_wait},
            {data_wait, moved, active},
            {active, respond, status_wait},
            {active, drop, drop_wait},
            {status_wait, retire, free},
            {drop_wait, retire, free},
            // Its channel was lost, and the abort that we asked for has yet to be answered.
            {status_wait, hold, abort_wait},
            {drop_wait, hold, abort_wait},
            {abort_wait, aborted, free},
            {free, manage, manage_wait},
            {manage_wait, answer, answer_wait},
            {answer_wait, sent, free},
        });
    }
};

class Request final : public scsi::Task, public ListNode {
public:
    // Both return what is wrong with the message, or null. If something is, the request is still free.
    const char* start_command(Channel& channel, std::span<const std::byte> message);
    const char* start_management(Channel& channel, std::span<const std::byte> message);
    // Its channel is lost, and the nexus lives on.
    void abort();

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void respond(const scsi::Response& response) override;
    void cancel_transfer() override { dma_.cancel(); }
    void drop() override;

private:
    using State = RequestTable::State;
    using Event = RequestTable::Event;

    struct Reply {
        ResponseHeader fixed;
        std::array<std::byte, max_sense_bytes> detail;
    };

    void fire(Event event);
    void begin_transfer(uint32_t offset, PageSpan data);
    void move_data();
    void on_moved(bool succeeded);
    void begin_reply(std::span<const std::byte> detail);
    std::span<const std::byte> reply() const { return bytes_of(reply_).first(reply_bytes_); }
    void retire();
    void answer(ManagementCode code);
    void free(Event event);

    StateMachine<RequestTable> machine_;
    bool aborting_ = false;
    uint32_t next_offset_ = 0;
    uint32_t reply_bytes_ = 0;
    Channel* channel_ = nullptr;
    PageSpan unmoved_;
    CallbackOf<bool> moved_;
    WaitEntry wait_;
    rdma::Dma dma_;
    DescriptorTable table_;
    Reply reply_{};
    scsi::TaskManagement management_;
};

}  // namespace svc::srp
