// A task from the partner, to which the link is just one more transport. Its data goes straight between the
// link and the pages of its execution.
#pragma once

#include "drivers/scsi/partner.h"

namespace svc::scsi {

class ItNexus;
class Path;

class Guest final : public Task {
public:
    Guest(RunQueue& run_queue, Partner& partner, uint32_t slot)
        : run_queue_(run_queue), partner_(partner), slot_(slot) {}

    bool idle() const { return phase_ == Phase::idle; }
    void begin(const wire::Task& message, Bytes data, Path& path);
    // Answers BUSY, for a task whose host or mapping is not known here.
    void refuse(const wire::Task& message);
    // Sends it home unstarted.
    void bounce() { end(wire::Ending::bounced); }

    // For the partner's messages. False if one is out of place.
    bool on_data(Bytes data);
    bool on_delivered();
    bool on_retired();
    void on_abort();
    // Its nexus is closed next.
    void on_session_closed();

    void receive(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void send(uint32_t offset, PageSpan data, CallbackOf<bool> done) override;
    void respond(const Response& response) override;
    void cancel_transfer() override;
    void drop() override { end(wire::Ending::dropped); }

private:
    enum class Phase : uint8_t {
        idle,
        running,
        responding,  // Has a status, and sends the data that goes before it.
        cancelled,
        ended,  // Waits to hear that its home has retired it.
    };

    bool ignores_data() const { return phase_ >= Phase::cancelled; }
    void reset(ItNexus* nexus);
    void fetch();
    uint32_t next_piece_bytes() const;
    void send_pieces();
    bool send_piece();
    void finish_transfer(bool moved);
    void end(wire::Ending ending, PageSpan data = {});
    void retire();

    RunQueue& run_queue_;
    Partner& partner_;
    const uint32_t slot_;
    ItNexus* nexus_ = nullptr;
    Phase phase_ = Phase::idle;
    bool orphaned_ = false;
    bool delivering_ = false;
    uint32_t window_ = 0;
    uint32_t offset_ = 0;
    uint32_t due_bytes_ = 0;     // Of the last fetch.
    uint32_t filled_bytes_ = 0;  // Of the buffer at home.
    Bytes immediate_;            // Only while it is being submitted.
    PageSpan data_;
    CallbackOf<bool> done_;
    Response response_;
    WaitEntry wait_;
};

}  // namespace svc::scsi
