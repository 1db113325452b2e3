// Which node of the pair runs each vdisk. A node that goes on alone takes them all, and from then on it
// leads: new vdisks are its own. Otherwise a vdisk changes hands only by its owner's `give`, drained, and
// only when both nodes' configurations agree on where it belongs.
//
// A family, which FlashCopy ties together, belongs where its oldest member does, and changes hands as one. A
// destage of one member may use the layers of any other, so all caches are idle before any layers are.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "core/state_machine.h"
#include "drivers/scsi/router.h"
#include "mgmt/group/member.h"
#include "mgmt/group/saved_states.h"

namespace svc::group {

struct OwnershipTable {
    SVC_MACHINE("vdisk_owner",
                (idle, serving, draining, quiescing, standing_down, stood_down, deactivating, deactivated,
                 released),
                (take, drain, quiesce, stand_down, deactivate, stopped, resume, give, rest, release))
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
                                    {stood_down, deactivate, deactivating},
                                    {stood_down, take, serving},
                                    {deactivating, stopped, deactivated},
                                    {deactivated, give, idle},
                                    {deactivated, rest, idle},
                                    {deactivated, take, serving},
                                    {deactivated, release, released}});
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
    // This node is alone, has drained, and is about to stop: it lets go of every vdisk, for good.
    void rest();
    // False if it makes no sense.
    bool on_message(const Message& message);

    bool leads() const { return leads_; }
    // This node is to stop, and its partner is to have every vdisk.
    bool yields() const { return heir() == partner_of(node_); }
    bool owns_any() const { return owned_ > 0; }
    // One is taking a step, or has only just ended one.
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
        uint64_t revision() const { return config.layers != nullptr ? config.layers->revision() : 0; }
        bool in(State state) const { return machine.in(state); }
        bool is_owned() const { return !in(State::idle) && !in(State::released); }

        VdiskConfig config;
        StateMachine<OwnershipTable> machine;
        Fate fate = Fate::stays;
        uint32_t pending = 0;  // Calls whose `done` has yet to run.
        std::function<void()> removed;
        WaitEntry removal;
    };
    using Family = std::vector<Vdisk*>;  // Oldest first.

    // ownership.cpp: what belongs where.
    uint32_t heir() const;
    Family family_of(Vdisk& vdisk);
    bool is_wanted(const Vdisk& vdisk) const;
    void set_route(const Vdisk& vdisk, Route route);
    void leave_server(Vdisk& vdisk);
    bool on_give(const Message& message);
    void wait_idle(Vdisk& vdisk, uint32_t home);
    void watch();
    void advance_all();
    void advance_later(const Vdisk& vdisk);
    void advance_due();
    void advance_family(const Family& family);
    void advance_departure(Vdisk& vdisk);

    // ownership_steps.cpp: getting it there.
    void step_away(const Family& family);
    void step_back(const Family& family);
    void end_call(Vdisk& vdisk);
    void take(const Family& family);
    void drain(Vdisk& vdisk);
    void quiesce(Vdisk& vdisk);
    void stand_down(Vdisk& vdisk);
    void deactivate(Vdisk& vdisk);
    void resume(Vdisk& vdisk);
    void let_go(Vdisk& vdisk, Event event);
    void give(const Family& family);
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
    bool resting_ = false;
    Nanos moving_until_ = 0;
    uint64_t last_watched_ = 0;  // A serial.
    // By tenure, each. The first two have the revision of the plan that the asker has.
    std::map<uint64_t, uint64_t> asked_;
    std::map<uint64_t, uint64_t> wanted_;  // By the partner, who may know of a vdisk before we do.
    std::set<uint64_t> arriving_;          // Given, while the rest of their family is on its way.
    std::set<uint64_t> due_;
    std::set<uint64_t> stuck_;
    std::set<uint64_t> unsettled_;
    WaitEntry due_entry_;
    Timer watch_timer_;
    Timer stuck_timer_;
    Timer settle_timer_;
};

}  // namespace svc::group
