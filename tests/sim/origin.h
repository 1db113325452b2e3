// What a FlashCopy target or a split copy was given: its source's cells as they were at an instant. Nobody is
// told the instant, so each cell's value is settled by the first read that finds it, and each such read
// narrows down when the instant can have been.
#pragma once

#include <map>

#include "tests/sim/history.h"

namespace svc::sim {

// The mappings of a consistency group share one.
struct Instant {
    // It has come by then, so every read that begins later must show it.
    void confirm(Tick by);
    // It never came, and never will. False if a read has shown it.
    bool refuse();

    Tick earliest = next_tick();
    Tick latest = never;
    bool confirmed = false;
    std::vector<std::pair<History*, uint32_t>> sweeps;  // The writes that it makes.
};

class Origin {
public:
    // With no `source`, a cell may hold anything, but it must go on holding that.
    Origin(Instant& instant, History* source);

    bool could_be(uint32_t cell, uint32_t value);
    // A read that ended at `end` has found it.
    void learn(uint32_t cell, uint32_t value, Tick end);
    bool is_settled(uint32_t cell) const { return settled_.contains(cell); }
    uint32_t guess(uint32_t cell) const { return is_settled(cell) ? settled_.at(cell) : 0; }

    // `source` is about to forget what hosts were promised, which `kept` still knows.
    void on_forgiven(const History& source, History& kept);
    std::string describe(uint32_t cell) const;

private:
    Instant& instant_;
    std::vector<History*> sources_;  // Several, if the instant may lie on either side of a loss.
    std::map<uint32_t, uint32_t> settled_;
};

}  // namespace svc::sim
