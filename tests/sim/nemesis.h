// Draws a seed's faults and deals them out. Each comes in the midst of a burst of commands: at some instant,
// at some step of a node's turn, or while a node is answering an earlier fault.
#pragma once

#include "tests/sim/site.h"

namespace svc::sim {

enum class Fault : uint8_t;

class Nemesis {
public:
    explicit Nemesis(Site& site);

    // Returns how long it should be left to go on.
    Nanos begin();
    // No more faults begin. Each ends by itself, and each node that went down starts again.
    void end() { active_ = false; }
    bool over() const { return in_force_ == 0; }

private:
    uint32_t any_node() const;
    void episode();
    void command();
    void on_protocol_step(uint32_t node);
    void strike_at_step(uint32_t node, uint32_t steps);
    void strike(uint32_t node);
    void strike(Fault fault, uint32_t node);
    void on_write_held(uint32_t node);

    Nanos duration() const;
    void crash(uint32_t node, Machine::Remains remains, Nanos time);
    void stop(uint32_t node);
    void block(uint32_t node, Nanos time);
    void cut_off_etcd(uint32_t node, Nanos time);
    void set_cable(uint32_t node, uint32_t cable, Cable::State state, Nanos time);
    void set_for(Nanos time, uint64_t& odds, uint64_t value);
    void undo_after(Nanos time, Action undo);

    Site& site_;
    std::vector<Fault> chosen_;
    const uint64_t follow_up_odds_;
    const uint64_t damage_odds_;
    const uint64_t impatience_odds_;  // Against hosts' aborting commands and logging out during a fault.
    uint32_t follow_ups_left_ = 6;
    Nanos next_desertion_ = 0;
    uint32_t in_force_ = 0;
    bool active_ = false;
    bool in_turn_ = false;
};

}  // namespace svc::sim
