// The disks that both nodes share, and the cables to them. It lives outside the nodes, so a write can land
// long after its sender has given it up, or died.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <unordered_map>

#include "drivers/backend/registry.h"
#include "tests/sim/deeds.h"
#include "tests/sim/oracle.h"

namespace svc::sim {

class ArrayPath;

// A sector is kept as its word or, if it has none, as a number in a table of whole sectors.
class Medium {
public:
    static uint64_t encode(const std::byte* sector);
    static void decode(uint64_t word, std::byte* sector);

    uint64_t read(uint64_t sector) const;
    uint64_t read_stable(uint64_t sector) const;
    void write(uint64_t sector, uint64_t word, bool stable);
    // Leaves what no vdisk may ever show.
    void spoil(uint64_t first, uint64_t sectors);
    // Calls `visit` with the stable word of every sector whose address is `offset` more than a multiple of
    // `stride`.
    void scan(uint64_t offset, uint64_t stride, const std::function<void(uint64_t)>& visit) const;
    void flush() { replaced_.clear(); }
    void lose_power();

private:
    static constexpr size_t chunk_sectors = 512;
    std::vector<std::vector<uint64_t>> chunks_;
    std::map<uint64_t, uint64_t> replaced_;  // By writes that are only in the array's cache.
};

struct Login {
    ArrayPath* path = nullptr;
    uint64_t port = 0;      // What a registration belongs to.
    uint32_t aborts = 0;    // Each ends the commands that the disk holds for it.
    uint8_t attention = 0;  // The code of the one that is pending.
    bool closed_by_node = false;
    bool ended_by_array = false;
    bool replaced = false;  // By a new login of its port, so nothing more of it arrives.
};

struct Disk {
    uint64_t serial = 0;
    std::string wwid;
    Medium medium;
    backend::Limits limits;
    bool reserved = false;
    bool absent = false;
    uint64_t sectors_written = 0;
    std::map<uint64_t, uint64_t> keys;  // By port.
    std::deque<Login> logins;
};

struct Cable {
    enum class State : uint8_t { up, stalled, cut };

    uint32_t number = 0;  // Among its node's.
    State state = State::up;
    std::vector<Action> stuck;
};

class Array {
public:
    Array(const Plan& seed_plan, Oracle& judge, const Deeds& holders);

    // Mdisks' serials count from 1.
    Disk& disk(uint64_t serial) { return disks_.at(serial - 1); }
    uint64_t disks() const { return disks_.size(); }
    backend::MdiskRecord record(uint64_t serial);
    std::unique_ptr<backend::PathSource> paths_for(Process& process);

    // What is stuck in a cable arrives when it comes up, even from logins that have long been given up.
    void set_cable(uint32_t node, uint32_t number, Cable::State state);
    // Every login ends, and writes that were never answered may be undone.
    void lose_power(bool keeps_reservations);
    // While a pool's array is absent, its disks refuse every login.
    void set_absent(uint64_t pool, bool absent);

    const Plan& plan;
    Oracle& oracle;
    const Deeds& deeds;
    uint64_t error_odds = 0;  // Against a command's failing, or 0.
    uint64_t lag_odds = 0;    // Against a disk's holding a write for seconds, or 0.
    Nanos extra_delay = 0;
    Action on_unstable_write = [] {};
    // A write of that node's is stuck in a cable or a disk.
    std::function<void(uint32_t node)> on_write_held = [](uint32_t) {};

private:
    static void end_logins(Disk& disk);

    std::deque<Disk> disks_;
    std::array<std::array<Cable, 2>, 2> cables_;
};

}  // namespace svc::sim
