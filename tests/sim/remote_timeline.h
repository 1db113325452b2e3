// What one system's group of vdisks may have held at each instant, by all that its hosts have been told.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "core/clock.h"

namespace svc::sim {

// True time, but no two calls give the same.
Nanos moment();

// A word for each sector of each member of the group.
using Image = std::vector<std::vector<uint64_t>>;

// Write 0 is zeros. These are no `Stamp`s, so the array's oracle leaves them alone.
uint64_t word_of(uint32_t member, uint32_t sector, uint32_t write);

class Timeline {
public:
    static constexpr Nanos forever = INT64_MAX;
    static constexpr uint32_t max_sectors = 4096;

    struct Write {
        Nanos start = 0;
        Nanos end = forever;  // It cannot land later.
        Nanos acknowledged = forever;
        Nanos stable = forever;
    };

    // The instant is to lie between the two.
    struct Bounds {
        Nanos earliest = 0;
        Nanos latest = forever;
        // For a copy that has lost its cache: later writes need not show until they are stable.
        Nanos drained = forever;
        bool keeps_stable = true;
    };

    // Sectors hold anything until they are written.
    explicit Timeline(uint32_t members);

    Write& begin_write(uint32_t member, uint32_t first, uint32_t count, uint32_t number);
    void note_flush(uint32_t member, Nanos start);
    // From now on each sector may have gone back, as far as its last stable write.
    void note_loss(uint32_t member);
    // From `start` on it may hold anything.
    void forget(uint32_t member, Nanos start);
    // It has held this ever since `start`, whatever came before.
    void rebase(const Image& image, Nanos start);

    // Why it held that at no instant within the bounds; or nothing.
    std::string contradict(const Image& image, const Bounds& bounds) const;

private:
    struct Entry {
        uint64_t word;
        const Write* write;
    };
    using Entries = std::vector<Entry>;
    struct Period {
        Nanos from;
        Nanos to;
    };

    static std::vector<Period> periods_of(const Entries& entries, uint64_t word, const Bounds& bounds);
    static std::string describe(const Entries& entries);

    std::vector<std::vector<Entries>> sectors_;
    std::vector<std::deque<Write>> writes_;
};

}  // namespace svc::sim
