// Two hosts, each logged in to both nodes. They never time out, so they hear whatever a node says, however
// late.
#pragma once

#include "tests/sim/host_command.h"

namespace svc::sim {

class Hosts {
public:
    static constexpr uint32_t count = 2;
    static std::string name_of(uint32_t host) { return fmt::format("iqn.2026-01.sim:host{}", host); }
    static uint32_t lun_of(uint64_t vdisk) { return static_cast<uint32_t>(vdisk - 1); }

    explicit Hosts(Site& site) : site_(site) {}

    void on_node_up(uint32_t node);
    void on_node_gone(uint32_t node);
    void log_out_of(uint32_t node, Action done);

    // Sends commands of all kinds, down any path, within `duration`.
    void burst(uint32_t commands, Nanos duration);
    // Null if it is down.
    Session* session_on(uint32_t path) const { return sessions_[path]; }
    // Null if that path is down or full.
    HostCommand* send(uint32_t path, const Order& order);
    // Sends it until it is answered with something other than an error, and lets the world run meanwhile.
    const HostCommand& insist(uint32_t path, const Order& order);

    // As dm-multipath would, at once and down the other path. The data is new, so the first try shows if it
    // lands last.
    void try_again(uint32_t path, const Order& order);

    // These pick their victims.
    void abort_something();
    void log_out();

    void forgive_reservations();
    Nanos transfer_delay() const;
    bool idle() const;
    std::string describe() const;

    Action in_place_of_command;  // Of a burst, if it is set.
    bool quiet = false;          // Bursts send nothing.
    uint64_t stall_odds = 0;     // Against a transfer's taking seconds, or 0.

private:
    static uint32_t node_of(uint32_t path) { return path % 2 + 1; }

    void log_in(uint32_t path);
    void close(Session& session);
    Order draw_order();
    void draw_thin_order(Order& order, uint64_t sectors) const;
    void draw_range(Order& order, uint64_t sectors);
    void manage(Session& session, scsi::TaskManagement::Function function, const HostCommand& victim);

    Site& site_;
    std::array<Session*, HostCommand::paths> sessions_{};
    std::array<Action, 2> logged_out_;
    std::vector<Order> recent_;
};

}  // namespace svc::sim
