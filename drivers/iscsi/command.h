// One SCSI command of a session. This part is the same on every transport: it checks the data that arrives
// in PDUs, joins it to the pages that SCSI supplies, and forms the status. Each mover adds how data is asked
// for and delivered.
#pragma once

#include <cstdint>
#include <span>

#include "core/sched.h"
#include "drivers/iscsi/pdu.h"
#include "drivers/iscsi/staging.h"
#include "drivers/scsi/transport.h"

namespace svc::iscsi {

class Session;

// It is linked into its session's list while the host owes it a sequence of Data-Out PDUs.
class Command : public scsi::Task, public ListNode {
public:
    // Both return what is wrong with the PDU, or null. Its data follows, and then `end_pdu`.
    const char* begin(const Header& header, std::span<const std::byte> extra_headers);
    const char* begin_data_out(const Header& header);
    void take_data(std::span<const std::byte> bytes);
    // Where the next bytes belong, for a mover that can put them there itself and then say so.
    PageSpan room() const { return progress_.data_lost ? PageSpan() : progress_.room; }
    void placed(uint32_t bytes);
    void end_pdu();

    bool awaits(const Header& data_out) const {
        return data_out.task_tag.get() == tag && data_out.transfer_tag.get() == progress_.transfer_tag;
    }
    // Counts a second of waiting for Data-Out, and returns how many have passed since the last.
    uint32_t tick() { return ++progress_.seconds_waited; }
    // Sends a status that is held back until the host has sent all its data, if there is one.
    void release_status();

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) final;
    void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) final;
    void respond(const scsi::Response& response) final;
    void cancel_transfer() final;
    void drop() final;

protected:
    static constexpr size_t max_sense_segment_bytes = sizeof(Be16) + 96;

    explicit Command(Session& session);
    ~Command() = default;

    // Gets some or all of `room`, which starts at `offset`. Ends with `solicited` or `transferred`.
    virtual void solicit(uint32_t offset, PageSpan room) = 0;
    // Ends with `transferred`.
    virtual void deliver(uint32_t offset, PageSpan data) = 0;
    // Makes either of those end soon.
    virtual void hurry() = 0;
    // Sends `response_`, its data first. Ends with `retire`.
    virtual void conclude() = 0;

    // None of these is called from inside the four above.
    void solicited(uint32_t transfer_tag, uint32_t bytes);
    void transferred(bool succeeded);
    void retire();

    Header status_header(Opcode opcode) const;
    // The data segment of a SCSI Response. Returns its size.
    uint32_t write_sense_segment(std::span<std::byte, max_sense_segment_bytes> segment) const;
    // How much has come in PDUs.
    uint32_t arrived_bytes() const { return progress_.arrived; }
    uint32_t next_data_sn() { return progress_.pdus_sent++; }

    Session& session_;
    scsi::Response response_;

private:
    struct Progress {
        PageSpan room;  // What the pending `receive` still lacks. Nothing is staged unless it is empty.
        uint32_t room_end = 0;
        uint32_t arrived = 0;
        uint32_t sequence_end = 0;
        uint32_t transfer_tag = no_tag;
        uint32_t expected_data_sn = 0;
        uint32_t seconds_waited = 0;
        uint32_t pdus_sent = 0;  // R2T and Data-In.
        bool in_pdu = false;     // Nothing is reported before a PDU's digest has been checked.
        bool last_pdu = false;
        bool moving = false;     // The mover has a transfer under way.
        bool data_lost = false;  // All that is not yet in pages or staged.
        bool staging_full = false;
        bool turned_away = false;
        bool holding_status = false;
    };

    bool data_due() const { return progress_.in_pdu || linked(); }
    const char* read_extra_headers(std::span<const std::byte> bytes);
    void advance();
    void advance_soon();
    void finish_transfer(bool succeeded);
    void discard_data();

    Progress progress_;
    StagedBytes staged_;
    CallbackOf<bool> done_;
    WaitEntry wait_;
};

}  // namespace svc::iscsi
