// What hosts have been told about each vdisk, and so what it may hold. A check that fails ends the seed.
#pragma once

#include <map>
#include <set>

#include "tests/sim/history.h"
#include "tests/sim/process.h"

namespace svc::sim {

struct Model {
    // `word` was read from `sector` between the two ticks.
    void observe(uint32_t sector, uint64_t word, Tick start, Tick end, const char* reader);
    void observe_reservation(uint32_t cell, uint32_t value, Tick start);
    bool is_as_new_as(uint32_t sector, uint64_t word, uint32_t write) const;
    void forgive(bool even_durable);

    uint64_t serial = 0;
    History sectors;
    // A cell for the key of each host's path, and one for whether the vdisk is reserved.
    History reservations;
    std::set<std::pair<uint32_t, uint32_t>> swapped;  // Sectors and writes that a COMPARE AND WRITE replaced.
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
    Model& add(uint64_t serial);
    Model& of(uint64_t serial) { return models_.at(serial); }

    // For the array, as a write lands.
    void check_writer(uint64_t vdisk, const std::string& wwid, const Process& writer, Nanos sent);
    void check_overwrite(uint64_t old_word, uint64_t new_word) const;

    // Pages have been damaged, so the older ones that they replaced may be replayed.
    bool pages_damaged = false;

private:
    std::map<uint64_t, Model> models_;
};

}  // namespace svc::sim
