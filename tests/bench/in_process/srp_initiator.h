// A host with one SRP channel, which it keeps as full as its workload and its credits allow. Each turn of its
// reactor, it has the stand-in do the adapter's work and then sends what it can.
#pragma once

#include "core/reactor.h"
#include "tests/bench/in_process/stand_in.h"
#include "tests/bench/in_process/workload.h"

namespace svc::bench {

class SrpInitiator final : public Peer, public Poller {
public:
    // The port that it logs in to.
    static constexpr uint16_t target_port = 5555;
    static constexpr uint64_t id_ext = 1;
    static constexpr uint64_t ioc_guid = 2;

    static std::string name_of(uint32_t host);

    SrpInitiator(Reactor& reactor, StandIn& fabric, uint32_t host, Workload& workload);

    bool poll() override;
    void on_message(std::span<const std::byte> message) override;

    // As Linux does by default, it sends a write of up to 8 KiB inside its command.
    bool immediate_data = true;

private:
    void send(const Workload::Command& command);

    StandIn& fabric_;
    Workload& workload_;
    uint32_t credits_ = 0;
};

}  // namespace svc::bench
