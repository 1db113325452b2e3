// What hosts have been told about each vdisk, and so what it may hold. A check that fails ends the seed.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "tests/sim/origin.h"
#include "tests/sim/process.h"

namespace svc::sim {

struct Model {
    // `word` was read from `sector` between the two ticks.
    void observe(uint32_t sector, uint64_t word, Tick start, Tick end, const char* reader);
    void observe_reservation(uint32_t cell, uint32_t value, Tick start);
    bool is_as_new_as(uint32_t sector, uint64_t word, uint32_t write) const;
    uint32_t next_value() const;
    bool was_copied_onto() const { return lineage.size() > 1; }

    uint64_t serial = 0;
    std::set<uint64_t> lineage;  // The vdisks whose data it may have been given, itself included.
    bool ever_thin = false;
    bool ever_copied =
        false;  // A copier has had a hand in it, which may put back what a failed write replaced.
    bool ever_moved = false;  // A move takes along what earlier owners left in an extent.
    bool may_be_incomplete = false;
    History sectors;
    // A cell for the key of each host's path, and one for whether the vdisk is reserved.
    History reservations;
    std::set<std::pair<uint32_t, uint32_t>> swapped;  // Sectors and values that a COMPARE AND WRITE replaced.
    bool released = false;                            // The group has said that it will not touch it again.

    struct Writer {
        const Process* process = nullptr;
        Nanos sent = 0;
    };
    // Each disk is fenced by itself, so this is by WWID.
    std::map<std::string, Writer> last_writers;
};

class Oracle {
public:
    static constexpr uint32_t range_sectors = 128;

    Model& add(uint64_t serial);
    bool has(uint64_t serial) const { return models_.contains(serial); }
    Model& of(uint64_t serial) { return models_.at(serial); }

    // The target is to get what the source holds at that instant; or, if the source is 0, to hold anything.
    void begin_copy(Instant& instant, uint64_t source, uint64_t target, uint32_t sectors);
    void forgive(uint64_t vdisk, bool even_durable);

    void note_written(uint32_t first, uint32_t count);
    // Calls `visit(first, count)` for ranges that cover every address below `end` that has been written, on
    // any vdisk.
    void for_each_written_range(uint32_t end, const std::function<void(uint32_t, uint32_t)>& visit) const;

    // For the array, as a write lands in that vdisk's space.
    void check_writer(uint64_t vdisk, const std::string& wwid, const Process& writer, Nanos sent);
    void check_overwrite(uint64_t vdisk, uint64_t old_word, uint64_t new_word) const;

    // Pages have been damaged, so the older ones that they replaced may be replayed.
    bool pages_damaged = false;
    std::function<void(uint64_t vdisk, bool even_durable)> on_forgiven = [](uint64_t, bool) {};

private:
    std::map<uint64_t, Model> models_;
    std::deque<Origin> origins_;
    std::deque<History> forgiven_;
    std::set<uint32_t> written_ranges_;
};

}  // namespace svc::sim
