// What the cluster keeps in etcd: the group's record, its published reservations, and the configuration. For
// a single node, it stands for the local store.
#pragma once

#include <deque>

#include "mgmt/group/arbiter.h"
#include "tests/sim/plan.h"
#include "tests/sim/process.h"
#include "vdisk/catalog.h"

namespace svc::sim {

struct VdiskRecord {
    enum class Fate : uint8_t { stays, moves, ends };

    uint64_t serial = 0;
    uint64_t tenure = 0;
    uint64_t pool = 0;
    uint32_t preferred_node = 0;
    bool cached = true;
    bool corrupt = false;
    Fate fate = Fate::stays;
    vdisk::Plan plan;
    std::vector<std::byte> saved_state;
};

using Configuration = std::map<uint64_t, VdiskRecord>;

struct Version {
    Configuration vdisks;
    std::map<uint64_t, vdisk::FlashPlan> flashes;
    std::set<uint64_t> low_pools;
};

class Etcd {
public:
    explicit Etcd(const Plan& plan) : plan_(plan) {}

    group::Arbiter& connect(Process& process);
    // Runs `action` here, as soon as that process gets through, and then `done` there.
    void request(Process& process, const Action& action, const Action& done);

    const group::Record& record() const { return record_; }
    void write_record(const group::Record& record);

    const Configuration& configuration() const { return versions.back().vdisks; }
    void commit(Version next);

    std::deque<Version> versions{1};
    std::array<bool, 2> reachable{true, true};
    uint64_t doubt_odds = 0;  // Against a proposal's landing late, or being reported as failed; or 0.
    Action on_commit = [] {};
    std::function<void(uint32_t node)> on_read = [](uint32_t) {};
    std::function<void(uint32_t node)> on_proposal = [](uint32_t) {};

private:
    class Client;

    Nanos delay() const { return between(0, plan_.etcd_delay); }
    bool reaches(const Process& process) const { return reachable[place_of(process.node)]; }
    bool is_present(uint32_t node);

    const Plan& plan_;
    group::Record record_;
    uint64_t revision_ = 0;
    group::States states_;
    std::array<Process*, 2> clients_{};
    std::array<Nanos, 2> present_until_{};
};

}  // namespace svc::sim
