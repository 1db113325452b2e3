// The third party that settles which node of a pair goes on: etcd, or the simulator's stand-in. Calls are
// made on the shard and never block. Each `done` runs there exactly once, later, and within a few seconds.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "mgmt/group/record.h"

namespace svc::group {

// Vdisks' reservations and mode pages, by tenure, and their marks, by `marks_key`. Among changes, an empty
// one erases.
using States = std::map<uint64_t, std::vector<std::byte>>;

struct View {
    Record record;
    uint64_t revision = 0;  // Changes with every write of the record, and never comes back.
    // The partner's process has lately been in touch with the arbiter. Only a hint: no promise rests on it.
    bool partner_present = false;
};

class Arbiter {
public:
    static constexpr size_t max_changed_states = 8;

    // Linearizable: it sees every write that had succeeded before the call. Nothing if it failed.
    virtual void read(std::function<void(std::optional<View>)> done) = 0;
    // Writes the record and changes the states, all or nothing, if the record still has that revision.
    // After `done(false)` it may have happened, or may yet.
    virtual void propose(uint64_t revision, const Record& record, const States& changes,
                         std::function<void(bool)> done) = 0;
    virtual void read_states(std::function<void(std::optional<States>)> done) = 0;

protected:
    ~Arbiter() = default;
};

}  // namespace svc::group
