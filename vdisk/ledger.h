// A claimed vdisk's marks. Decisions are made one at a time, and each counts only once it is stored.
#pragma once

#include "vdisk/grounds.h"
#include "vdisk/marks.h"

namespace svc::vdisk {

class Ledger {
public:
    Ledger(Grounds& grounds, uint64_t vdisk)
        : grounds_(grounds), vdisk_(vdisk), turn_(grounds.shard.run_queue(), 1) {}

    // It stays closed if the marks cannot be read.
    void open();
    void close();
    bool is_open() const { return is_open_; }
    bool is_unreadable() const { return is_unreadable_; }
    const Marks& marks() const { return marks_; }
    // No decision is under way, so the marks say what is stored.
    bool is_quiet() const { return turn_.count() > 0; }

    // `change` edits the marks when its turn comes, or returns false. True if its result is stored.
    template <class Change>
    Task<bool> decide(Change change) {
        Turn turn(turn_);
        co_await turn.take();
        Marks next = marks_;
        if (!is_open_ || !change(next)) co_return false;
        co_return co_await store(next);
    }
    Task<bool> add_flag(uint64_t subject, uint64_t flag);

    std::set<uint64_t> subjects;  // Marks about anything else are dropped.
    Callback on_decision;

private:
    Task<bool> store(Marks& next);

    Grounds& grounds_;
    uint64_t vdisk_;
    WaitChannel turn_;
    Marks marks_;
    bool is_open_ = false;
    bool is_unreadable_ = false;
};

}  // namespace svc::vdisk
