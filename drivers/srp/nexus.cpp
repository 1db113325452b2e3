#include "drivers/srp/nexus.h"

#include <algorithm>
#include <utility>

#include "core/log.h"
#include "drivers/srp/port.h"
#include "drivers/srp/resources.h"

namespace svc::srp {

Nexus::Nexus(Port& port, Resources& resources, std::string initiator)
    : port_(port), resources_(resources), initiator_(std::move(initiator)), patience_(resources.shard) {}

void Nexus::join(std::unique_ptr<Channel> channel) {
    if (channel->login().action != login_flag::multichannel) {
        replaced_ = machine_.in(State::active);
        log_out(LogoutReason::replaced, "a newer login of the same initiator replaced it");
    }
    if (waiting_.size() == max_waiting_logins)
        return channel->refuse({RejectReason::no_resources, "too many of its logins are waiting already"});
    waiting_.push_back(std::move(channel));
    if (machine_.in(State::idle) || machine_.in(State::active)) return admit_waiting();
    if (waiting_.size() > 1) return;
    patience_.start(login_wait_limit, [this] {
        refuse_waiting({RejectReason::no_resources, "the commands of its previous login have not ended yet"});
    });
}

void Nexus::admit_waiting() {
    patience_.cancel();
    if (machine_.in(State::idle) && !waiting_.empty()) open();
    if (machine_.in(State::idle)) return port_.forget(initiator_);

    for (auto& channel : std::exchange(waiting_, {})) {
        if (open_channels() == max_nexus_channels) {
            channel->refuse(
                {RejectReason::channel_limit,
                 fmt::format("it has its {0} channels already, and they stay. To ask for no more, "
                             "add ch_count={0} to its add_target line",
                             max_nexus_channels)});
            continue;
        }
        OlderChannels older = open_channels() > 0 ? OlderChannels::kept : OlderChannels::none;
        if (std::exchange(replaced_, false)) older = OlderChannels::ended;
        if (channel->accept(*this, *scsi_, older)) channels_.push_back(std::move(channel));
    }
    if (open_channels() == 0) end(LogoutReason::unspecified);
}

void Nexus::open() {
    constexpr const char* removed = "its host was removed";
    scsi_ = resources_.target.open_nexus({scsi::Protocol::srp, initiator_}, port_.identity(),
                                         [this] { log_out(LogoutReason::unspecified, removed); });
    if (!scsi_) return refuse_waiting({RejectReason::unspecified, removed});
    log::info("SRP: initiator {} at {} logged in to port {}, on shard {}", initiator_,
              waiting_.front()->connection().request().peer.host(), port_.identity().name,
              resources_.shard_number);
    machine_.fire(resources_.shard, Event::open);
}

void Nexus::refuse_waiting(const Refusal& refusal) {
    for (const auto& channel : std::exchange(waiting_, {})) channel->refuse(refusal);
}

void Nexus::log_out(LogoutReason reason, const char* why) {
    refuse_waiting({RejectReason::unspecified, why});
    if (!machine_.in(State::active)) return;
    log::info("SRP: logging initiator {} out of port {}: {}", initiator_, port_.identity().name, why);
    end(reason);
}

void Nexus::end(LogoutReason reason) {
    machine_.fire(resources_.shard, Event::end);
    for (const auto& channel : channels_) channel->log_out(reason);
    scsi_->close([this] {
        machine_.fire(resources_.shard, Event::tasks_ended);
        restart_if_drained();
    });
}

void Nexus::on_channel_lost(Channel& channel) {
    if (open_channels() > 0)
        channel.abort_requests();
    else
        end(LogoutReason::unspecified);
}

void Nexus::on_channel_closed(Channel& channel) {
    std::erase_if(channels_, [&](const auto& each) { return each.get() == &channel; });
    restart_if_drained();
}

void Nexus::restart_if_drained() {
    if (!machine_.in(State::channel_wait) || !channels_.empty()) return;
    machine_.fire(resources_.shard, Event::drained);
    admit_waiting();
}

size_t Nexus::open_channels() const { return std::ranges::count_if(channels_, &Channel::is_open); }

void Nexus::add_to(PortStatus& status) const {
    if (machine_.in(State::active)) ++status.nexuses;
    status.channels += open_channels();
    for (const auto& channel : channels_) status.credits += channel->credits().size();
}

}  // namespace svc::srp
