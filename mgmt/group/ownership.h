// Which node of the pair runs each vdisk. A node that goes on alone takes them all, and from then on it
// leads: new vdisks are its own. Otherwise a vdisk changes hands only by its owner's `give`, drained, and
// only when both nodes' configurations agree on where it belongs.
#pragma once

#include <map>
#include <set>

#include "core/state_machine.h"
#include "drivers/scsi/router.h"
#include "mgmt/group/member.h"
#include "mgmt/group/saved_states.h"

namespace svc::group {

struct OwnershipTable {
    SVC_MACHINE("vdisk_owner", (idle, serving, draining, quiescing, standing_down, stood_down, released),
                (take, drain, quiesce, stand_down, stopped, resume, give, release))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({{idle, take, serving},
                                    {serving, drain, draining},
                                    {serving, stand_down, standing_down},
                                    {draining, quiesce, quiescing},
                                    {draining, resume, serving},
                                    {quiescing, stand_down, standing_down},
                                    {quiescing, resume, serving},
                                    {standing_down, stopped, stood_down},
                                    {standing_down, resume, serving},
                                    {stood_down, give, idle},
                                    {stood_down, take, serving},
                                    {stood_down, release, released}});
    }
};

class Ownership {
public:
    using Route = scsi::Router::Route;

    Ownership(const Surroundings& surroundings, uint32_t node, scsi::Server& server, scsi::Router& router,
              SavedStates& states);

    // As in `Member`.
    void add(VdiskConfig config);
    void set_preferred_node(uint64_t serial, uint32_t node);
    void retire(uint64_t serial, bool keep_data);
    void remove(uint64_t serial, std::function<void()> done);
    uint32_t owner_of(uint64_t serial) const;

    // Where hosts' tasks go for the vdisks that this node does not own. `partner` begins a pairing, and any
    // other ends it.
    void route_others(Route route);
    void take_all();
    void set_leaving(uint32_t node);
    // It has said goodbye.
    void set_departed(uint32_t node);
    // False if it makes no sense.
    bool on_message(const Message& message);

    bool leads() const { return leads_; }
    // This node is to stop, and its partner is to have every vdisk.
    bool yields() const { return heir() == partner_of(node_); }
    bool owns_any() const { return owned_ > 0; }
    bool moves_any() const;
    // One waits for a sick back end.
    bool stuck() const { return !stuck_.empty() || !unsettled_.empty(); }
    // One that belongs here is still the partner's.
    bool awaits_any() const { return !asked_.empty(); }

    Callback on_change;

private:
    using State = OwnershipTable::State;
    using Event = OwnershipTable::Event;
    enum class Fate : uint8_t { stays, moves, ends };

    struct Vdisk {
        uint64_t serial() const { return config.disk.serial; }

        VdiskConfig config;
        StateMachine<OwnershipTable> machine;
        Fate fate = Fate::stays;
        uint32_t pending = 0;  // Calls whose `done` has yet to run.
        std::function<void()> removed;
        WaitEntry removal;
    };

    uint32_t heir() const;
    uint32_t home_of(const Vdisk& vdisk) const;
    bool is_to_go(const Vdisk& vdisk) const;
    void set_route(const Vdisk& vdisk, Route route);
    void leave_server(Vdisk& vdisk);

    void advance_all();
    void advance(Vdisk& vdisk);
    void end_call(Vdisk& vdisk);
    void wait_idle(Vdisk& vdisk);
    void take(Vdisk& vdisk);
    void drain(Vdisk& vdisk);
    void quiesce(Vdisk& vdisk);
    void stand_down(Vdisk& vdisk);
    void resume(Vdisk& vdisk);
    void give(Vdisk& vdisk);
    void release(Vdisk& vdisk);
    void finish_removal(Vdisk& vdisk);
    void note_stuck(Vdisk& vdisk);

    const Surroundings around_;
    const uint32_t node_;
    scsi::Server& server_;
    scsi::Router& router_;
    SavedStates& states_;
    std::map<uint64_t, Vdisk> vdisks_;  // By serial.
    std::map<uint64_t, Vdisk*> by_tenure_;
    size_t owned_ = 0;

    Route others_ = Route::unavailable;
    bool leads_ = false;
    bool leaving_ = false;
    bool partner_leaving_ = false;
    bool departed_ = false;
    bool partner_departed_ = false;
    // Tenures, each.
    std::set<uint64_t> asked_;
    std::set<uint64_t> wanted_;  // By the partner, who may know of a vdisk before we do.
    std::set<uint64_t> stuck_;
    std::set<uint64_t> unsettled_;
    Timer stuck_timer_;
    Timer settle_timer_;
};

}  // namespace svc::group
