// Whether this node may serve, and with whom. docs/cluster.md explains the protocol and why it is safe.
//
// It asks the arbiter one thing at a time: it reads the record, and may then propose one change to it. A step
// counts only once its own proposal has succeeded, which also kills every earlier one that is still on its
// way.
#pragma once

#include "cache/mirror.h"
#include "mgmt/group/claim.h"
#include "mgmt/group/grants.h"
#include "mgmt/group/ownership.h"

namespace svc::group {

struct MembershipTable {
    SVC_MACHINE("member",
                (waiting, claiming, outwaiting, taking_over, alone, inviting, copying, listing, joining,
                 paired, separating, dismissing, departing, stopped),
                (claim, failed, contested, won, ready, invite, invited, caught_up, listed, parted, dismiss,
                 depart, stop, deposed))
    static constexpr auto edges() {
        using enum State;
        using enum Event;
        return std::to_array<Edge>({
            {waiting, claim, claiming},        {waiting, invited, joining},
            {waiting, stop, stopped},          {claiming, failed, waiting},
            {claiming, contested, outwaiting}, {claiming, won, taking_over},
            {outwaiting, won, taking_over},    {outwaiting, stop, stopped},
            {outwaiting, deposed, stopped},    {taking_over, ready, alone},
            {taking_over, stop, stopped},      {taking_over, deposed, stopped},
            {alone, invite, inviting},         {alone, stop, stopped},
            {alone, deposed, stopped},         {inviting, invited, copying},
            {inviting, parted, alone},         {inviting, deposed, stopped},
            {copying, caught_up, listing},     {copying, parted, alone},
            {copying, deposed, stopped},       {listing, listed, paired},
            {listing, parted, separating},     {listing, deposed, stopped},
            {joining, listed, paired},         {joining, parted, waiting},
            {paired, parted, separating},      {paired, dismiss, dismissing},
            {paired, depart, departing},       {paired, deposed, stopped},
            {separating, won, taking_over},    {separating, stop, stopped},
            {separating, deposed, stopped},    {dismissing, won, taking_over},
            {dismissing, parted, separating},  {dismissing, deposed, stopped},
            {departing, dismiss, dismissing},  {departing, stop, stopped},
            {claiming, stop, stopped},         {listing, stop, stopped},
            {paired, stop, stopped},           {dismissing, stop, stopped},
        });
    }
};

class Membership final : private Link::Receiver {
public:
    Membership(const Surroundings& surroundings, const Options& options, scsi::Router& router,
               SavedStates& states, Ownership& ownership);
    ~Membership() { wait_cancel(review_entry_); }

    // As in `Member`.
    void start();
    void hand_over(std::function<void()> done);
    void leave(std::function<void(bool)> done);
    Standing standing() const;
    std::string_view detail() const;
    bool paired() const { return in(State::paired) && grants_.held(); }

private:
    using State = MembershipTable::State;
    using Event = MembershipTable::Event;

    bool in(State state) const { return machine_.in(state); }
    Nanos now() const { return around_.shard.clock().now(); }
    void fire(Event event);
    // Wraps a `done` so that it does nothing if the state has changed meanwhile.
    std::function<void()> unless_overtaken(std::function<void()> step);
    bool lives_on_grants() const { return in(State::listing) || in(State::paired) || in(State::dismissing); }

    // membership.cpp: the arbiter, and going on alone.
    void tick();
    void poll();
    void decide(const View& view, Nanos asked);
    void propose(const View& view, const Record& record, const States& changes,
                 std::function<void(bool)> done);
    Record lone_record(const View& view) const;
    void consider_claim(const View& view);
    void claim(const View& view, const Claim& verdict);
    void propose_claim(const View& view, bool contested);
    void depose_partner(const View& view);
    void take_over(bool fence, bool published);
    void load_states(bool published);
    void finish_takeover();
    void tend_alone(const View& view);
    void renew_alone(Nanos asked);
    void on_deposed();

    // membership_pairing.cpp: the link, joining and parting.
    void on_connected() override;
    void on_disconnected() override;
    void on_message(Link::Topic topic, std::span<const std::byte> bytes) override;
    bool dispatch(const Message& message);
    void invite(const View& view);
    bool on_invite(const Message& message);
    bool on_accept(const Message& message);
    void tend_pair(const View& view);
    void propose_listing(const View& view);
    void enter_pair();
    void disconnect();
    void end_pairing(bool maybe_listed);

    // membership_leaving.cpp: planned stops.
    void begin_leaving();
    void review_later();
    void review();
    void review_leaving();
    void drain_alone(bool no_arbiter);
    void say_goodbye();
    void on_goodbye();
    void stop();

    const Surroundings around_;
    const Options options_;
    cache::Mirror& mirror_;
    scsi::Router& router_;
    SavedStates& states_;
    Ownership& ownership_;
    Grants grants_;
    StateMachine<MembershipTable> machine_;
    uint64_t transitions_ = 0;
    bool started_ = false;

    Timer ticker_;
    Timer deadline_;
    bool asking_ = false;
    bool ask_again_ = false;
    Nanos last_asked_ = 0;
    Nanos last_answer_ = 0;
    Nanos lone_lease_until_ = 0;
    uint64_t epoch_ = 0;
    bool cache_counts_ = true;  // As the arbiter last had it: listed, and not drained.
    std::string_view obstacle_;

    cache::Mirror::Damage damage_;
    Nanos waiting_since_ = 0;
    uint32_t sessions_closing_ = 0;
    bool states_loaded_ = false;

    bool connected_ = false;
    bool pairing_ = false;  // Leases are granted.
    bool mirroring_ = false;
    bool routing_ = false;
    bool partner_ready_ = false;  // To be listed, or to be dismissed.
    ListedCache partner_;
    bool partner_ups_ = false;
    bool settled_in_ = false;  // It has been online.

    bool leaving_ = false;
    Nanos leaving_since_ = 0;
    WaitEntry review_entry_;
    std::function<void()> handed_over_;
    std::function<void(bool)> left_;
    bool draining_ = false;
    bool drain_failed_ = false;
    Nanos rest_by_ = 0;  // Set once it has drained.
};

}  // namespace svc::group
