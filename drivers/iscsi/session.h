// One iSCSI session, which has one connection and error recovery level 0: whatever goes wrong on the wire
// ends it, and the host logs in again. It is the same over every mover.
//
// session.cpp takes PDUs in, keeps the command window and ends the session; session_login.cpp gets it to the
// full feature phase; session_requests.cpp answers all that is not a SCSI command.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/state_machine.h"
#include "drivers/iscsi/command.h"
#include "drivers/iscsi/command_numbers.h"
#include "drivers/iscsi/login.h"
#include "drivers/iscsi/mover.h"
#include "drivers/iscsi/session_table.h"

namespace svc::iscsi {

inline constexpr uint32_t login_seconds = 15;
inline constexpr uint32_t ping_after_seconds = 10;
inline constexpr uint32_t silence_seconds = 25;
inline constexpr uint32_t data_out_seconds = 20;

struct SessionStates {
    SVC_MACHINE("iscsi_session",
                (logging_in, reinstating, discovering, serving, logging_out, parting, closing),
                (discover, authorized, nexus_opened, logout, last_word, close))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {logging_in, discover, discovering},
            // It waits here until an older nexus of the same two ports has closed.
            {logging_in, authorized, reinstating},
            {reinstating, nexus_opened, serving},
            // And here until its own has.
            {serving, logout, logging_out},
            // It closes once the host has been told why.
            {logging_in, last_word, parting},
            {reinstating, last_word, parting},
            {discovering, last_word, parting},
            {serving, last_word, parting},
            {logging_out, last_word, parting},
            {logging_in, close, closing},
            {reinstating, close, closing},
            {discovering, close, closing},
            {serving, close, closing},
            {logging_out, close, closing},
            {parting, close, closing},
        });
    }
};

class Session : public ListLink<SessionTable::All>, public ListLink<SessionTable::Strangers> {
public:
    Session(SessionTable& table, std::unique_ptr<Mover> mover, const Endpoints& endpoints);

    // For the table.
    void start();
    void tick();

    // Ends the connection and the nexus; the table then destroys the session. `why` is for the log. Never
    // from inside a call by SCSI.
    void close(std::string_view why);

    // For the mover, which feeds each PDU through these for as long as the session is `listening`.
    bool listening() const { return listening_; }
    void begin_pdu(const Header& header, std::span<const std::byte> extra_headers);
    void take_data(std::span<const std::byte> bytes);
    // Pages into which the mover may put the next data itself, and then say how much it has `placed`.
    PageSpan room() const { return receiver_ != nullptr ? receiver_->room() : PageSpan(); }
    void placed(uint32_t bytes) { receiver_->placed(bytes); }
    void end_pdu();
    // In place of `end_pdu`. Nothing that the data has touched is used.
    void reject_damaged_pdu(const Header& header);
    // Numbers a PDU, as it takes its place on the wire.
    void stamp(Header& header);

    // For commands.
    Shard& shard() const { return table_.shard(); }
    const Parameters& parameters() const { return parameters_; }
    StagingAccount& staging() { return staging_; }
    void await_data(Command& command) { awaiting_data_.push_back(command); }
    void forget_data(Command& command);
    bool has_task_request() const { return !managements_.empty(); }
    void count_answer() { --unanswered_commands_; }
    void retire(Command& command);

private:
    using State = SessionStates::State;
    using Event = SessionStates::Event;

    struct Management : scsi::TaskManagement {
        uint32_t task_tag = 0;
        bool overtook_victim = false;
    };
    // A text request or its reply that takes several PDUs.
    struct TextExchange {
        uint32_t task_tag = no_tag;
        std::string request;
        std::string reply;
    };

    void fire(Event event);
    const char* check_header(const Header& header) const;
    bool take_command_sn(const Header& header);
    void widen_window();
    void reopen_window();
    void begin_command(const Header& header, std::span<const std::byte> extra_headers);
    void begin_data_out(const Header& header);
    void send(const Header& header, std::string_view data = {});
    void part_with(const Header& header, std::string_view why, std::string_view data = {});
    void release_statuses();
    void log_end(std::string_view why);
    void close_nexus();
    void on_nexus_closed();
    void end_if_closed();

    void on_login();
    void refuse_login(const Refusal& refusal);
    void open_nexus();
    void await_older_nexus();
    void begin_serving();
    void complete_login(Event event);

    void on_request();
    void on_nop();
    void send_nop(uint32_t transfer_tag);
    void on_text();
    bool answer_text();
    void on_logout();
    void answer_logout();
    void on_task_request();
    void abort_overtaken_tasks(Management& request);
    void answer_task_request(const Management& request);
    void reject(RejectReason reason);

    SessionTable& table_;
    std::unique_ptr<Mover> mover_;
    Endpoints endpoints_;
    StateMachine<SessionStates> machine_;
    Login login_;
    Parameters parameters_;
    uint16_t connection_id_ = 0;
    uint32_t max_segment_bytes_ = default_segment_bytes;

    SessionTable::Seat* seat_ = nullptr;
    scsi::Nexus* nexus_ = nullptr;
    bool nexus_closing_ = false;
    bool mover_closed_ = false;
    bool listening_ = true;
    bool heard_ = false;
    bool end_logged_ = false;
    uint32_t idle_seconds_ = 0;
    WaitEntry wait_;

    uint32_t status_sn_ = 0;
    CommandNumbers numbers_;
    uint32_t unanswered_commands_ = 0;
    uint32_t live_commands_ = 0;
    List<Command> awaiting_data_;
    StagingAccount staging_;

    // The PDU that is arriving: its data goes to a command, or with a request, or nowhere.
    Command* receiver_ = nullptr;
    bool in_request_ = false;
    Header request_{};
    std::string request_data_;

    TextExchange text_;
    std::list<Management> managements_;
};

}  // namespace svc::iscsi
