// The I_T nexus machine: the channels between one initiator port and one target port. A login that replaces
// them is answered only once every old task has ended, so a rebooted host's old writes cannot land on its
// new.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/state_machine.h"
#include "drivers/srp/channel.h"

namespace svc::srp {

// How long a login may wait for the nexus before it to drain. The host then tries again.
inline constexpr Nanos login_wait_limit = 20 * second;
inline constexpr size_t max_waiting_logins = 16;
// Linux asks for a channel per processor, carries on with those that it gets, and gives them all the queue
// depth of the one with the fewest credits. So a few deep channels serve it better than many shallow ones.
inline constexpr size_t max_nexus_channels = 8;

struct NexusTable {
    SVC_MACHINE("srp_nexus", (idle, active, task_wait, channel_wait), (open, end, tasks_ended, drained))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {idle, open, active},
            {active, end, task_wait},
            {task_wait, tasks_ended, channel_wait},
            {channel_wait, drained, idle},
        });
    }
};

class Nexus {
public:
    Nexus(Port& port, Resources& resources, std::string initiator);

    // The port may be told to forget this nexus before `join` returns.
    void join(std::unique_ptr<Channel> channel);
    // Refuses the logins that wait and ends the channels that are open.
    void log_out(LogoutReason reason, const char* why);
    void add_to(PortStatus& status) const;

    void on_channel_lost(Channel& channel);
    void on_channel_closed(Channel& channel);

private:
    using State = NexusTable::State;
    using Event = NexusTable::Event;

    void admit_waiting();
    void open();
    void refuse_waiting(const Refusal& refusal);
    void end(LogoutReason reason);
    void restart_if_drained();
    size_t open_channels() const;

    Port& port_;
    Resources& resources_;
    std::string initiator_;
    StateMachine<NexusTable> machine_;
    scsi::Nexus* scsi_ = nullptr;
    std::vector<std::unique_ptr<Channel>> channels_;
    std::vector<std::unique_ptr<Channel>> waiting_;
    bool replaced_ = false;  // The login that waits has ended older channels.
    Timer patience_;
};

}  // namespace svc::srp
