// Starting, stopping, reversing and growing remote copies.
#include "mgmt/commands/remote.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

using Kind = Order::Kind;

void give(Job& job, const RemoteSet& set, bool here, Order order) {
    order.key = set.key;
    (here ? order_here : order_there)(job, set.partner, order);
}

void give_role(Job& job, const RemoteSet& set, bool here, RemoteRole from, RemoteRole to) {
    give(job, set, here, {.kind = Kind::take_role, .role = to, .old_role = from});
}

bool is_named_here(const Pairing& pairing, const Arguments& arguments) {
    return (arguments.text("primary") == "master") == pairing.record.is_master;
}

std::vector<Pairing> matching_pairings(Job& job, const RemoteSet& set) {
    std::vector<Pairing> pairings = connected_pairings(job, set);
    for (const Pairing& pairing : pairings)
        if (const std::string mismatch = pairing.mismatch(); !mismatch.empty())
            throw Refusal(Code::wrong_remote_state, "The sides of {} differ: {}", pairing.record.name,
                          mismatch);
    return pairings;
}

void check_whole(const Side& side) {
    if (side.is(RemoteRole::secondary) && !side.replica.consistent)
        throw Refusal(Code::wrong_remote_state,
                      "The vdisk {} has never had a whole copy; let the first one finish", side.vdisk.name);
}

Reply following(const std::vector<Pairing>& pairings) {
    Reply reply;
    for (const Pairing& pairing : pairings) reply.following("remotecopy", pairing.record.serial);
    return reply;
}

using Take = RemoteSet (*)(Job&, const Arguments&);

// The other side takes no more writes before this one sends any.
template <Take take>
Reply start(Job& job, const Arguments& arguments) {
    const RemoteSet set = take(job, arguments);
    const std::vector<Pairing> pairings = matching_pairings(job, set);
    const Pairing& lead = pairings.front();
    const Side* primary = lead.side_that_is(RemoteRole::primary);
    const bool has_direction = primary != nullptr && lead.side_that_is(RemoteRole::secondary) != nullptr;
    if (!has_direction && !arguments.has("primary"))
        throw Refusal(
            Code::no_direction,
            "Hosts may have written to either side of {}; name the one to keep with -primary master "
            "or -primary aux, and the other is overwritten",
            set.name);
    const bool here = arguments.has("primary") ? is_named_here(lead, arguments) : primary == &lead.here;
    const Side& source = here ? lead.here : lead.there;
    const Side& target = here ? lead.there : lead.here;
    if (has_direction && primary != &source)
        throw Refusal(Code::wrong_remote_state,
                      "The {} of {} is the secondary, and may lack writes; reverse a running copy with "
                      "switchrc{}, or give those writes up with stoprc{} -access first",
                      arguments.text("primary"), set.name, set.noun, set.noun);
    for (const Pairing& pairing : pairings) {
        const Side& side = here ? pairing.here : pairing.there;
        check_whole(side);
        if (side.replica.frozen && !side.is(RemoteRole::primary))
            throw Refusal(
                Code::wrong_remote_state,
                "The vdisk {} is in the middle of an update; put it back with stoprc{} -access first",
                side.vdisk.name, set.noun);
    }
    give_role(job, set, !here, target.replica.role, RemoteRole::secondary);
    give_role(job, set, here, source.replica.role, RemoteRole::primary);
    return following(pairings);
}

// The primary stops first, so that it does not take the secondary's stop for a fault.
template <Take take>
Reply stop(Job& job, const Arguments& arguments) {
    const RemoteSet set = take(job, arguments);
    const bool opens = arguments.has("access");
    const std::vector<Pairing> pairings = pairings_of(job, members_of(job, set.key));
    if (pairings.empty()) return {};
    for (const Pairing& pairing : pairings)
        for (const Side* side : {&pairing.here, &pairing.there})
            if (opens) check_whole(*side);
    const Order order{.kind = opens ? Kind::open : Kind::stop};
    const Pairing& lead = pairings.front();
    if (!lead.is_connected()) {
        give(job, set, true, order);
    } else if (lead.there.is(RemoteRole::secondary) && !lead.here.is(RemoteRole::secondary)) {
        give(job, set, true, order);
        give(job, set, false, order);
    } else {
        // Whatever ails the other site must not keep hosts from this one.
        std::exception_ptr failure;
        try {
            give(job, set, false, order);
        } catch (const NoAnswer&) {
            // It has gone meanwhile.
        } catch (const Error& error) {
            failure = std::make_exception_ptr(
                Error("{} has stopped on this system only. {}", set.name, error.what()));
        }
        give(job, set, true, order);
        if (failure) std::rethrow_exception(failure);
    }
    return {};
}

// Between the halves both sides are secondaries, and alike.
template <Take take>
Reply reverse(Job& job, const Arguments& arguments) {
    const RemoteSet set = take(job, arguments);
    const std::vector<Pairing> pairings = matching_pairings(job, set);
    const Pairing& lead = pairings.front();
    const bool here = is_named_here(lead, arguments);
    const Side& source = here ? lead.here : lead.there;
    const Side& target = here ? lead.there : lead.here;
    if (source.is(RemoteRole::primary) && target.is(RemoteRole::secondary)) {
        if (source.replica.yielding) give_role(job, set, here, RemoteRole::primary, RemoteRole::primary);
        return {};
    }
    const bool resumes = source.is(RemoteRole::secondary) && target.is(RemoteRole::secondary);
    for (const Pairing& pairing : pairings) check_whole(here ? pairing.here : pairing.there);
    if (!resumes &&
        !(lead.is_running() && (target.replica.cycle_seconds != 0 || target.facts.is_synchronized)))
        throw Refusal(Code::wrong_remote_state,
                      "{} is {}, and only a copy that is running and has caught up can be reversed; see "
                      "startrc{} -wait",
                      set.name, lead.state(), set.noun);
    if (!resumes) give(job, set, !here, {.kind = Kind::hand_over});
    const auto undo = [&] {
        if (!resumes) give_role(job, set, !here, RemoteRole::secondary, RemoteRole::primary);
    };
    try {
        give_role(job, set, here, RemoteRole::secondary, RemoteRole::primary);
    } catch (const NoAnswer& silence) {
        if (silence.was_sent)
            throw Error("{}. Hosts cannot write to this side of {} until then, or until stoprc{} -access",
                        silence.what(), set.name, set.noun);
        undo();
        throw;
    } catch (const Refusal& refusal) {
        // A fault may have come after the change was stored.
        if (refusal.code != Code::failed) undo();
        throw;
    }
    return {};
}

}  // namespace

RemoteSet take_relationship(Job& job, const Arguments& arguments) {
    const Relationship& relationship = job.take(job.config.relationships.named(arguments.object()));
    const vdisk::Replica& replica = job.catalog().plan(relationship.vdisk).replica;
    if (const RemoteGroup* group = job.config.remote_group_with(replica.set)) {
        const std::string_view command = arguments.command().name;
        throw Refusal(
            Code::in_remote_group, "The relationship {} goes with its consistency group; use {}consistgrp {}",
            relationship.name, command.substr(0, command.rfind("relationship")), shell_quoted(group->name));
    }
    return {relationship.name, relationship.key, replica.partner, "relationship"};
}

RemoteSet take_remote_group(Job& job, const Arguments& arguments) {
    const RemoteGroup& group = job.take(job.config.remote_groups.named(arguments.object()));
    for (const Relationship* member : members_of(job, group.key)) job.take(*member);
    return {group.name, group.key, group.partner, "consistgrp"};
}

void await_partner(Job& job, uint64_t partner) {
    job.conclude();
    job.unlocked([&] { job.partners().await_wire(partner, std::chrono::seconds(3)); });
}

std::vector<Pairing> connected_pairings(Job& job, const RemoteSet& set) {
    await_partner(job, set.partner);
    std::vector<Pairing> pairings = pairings_of(job, members_of(job, set.key));
    if (pairings.empty())
        throw Refusal(Code::wrong_remote_state,
                      "{} has no relationship; add some with chrcrelationship -consistgrp", set.name);
    for (const Pairing& pairing : pairings)
        if (!pairing.is_connected()) throw Refusal(Code::wrong_remote_state, "{}", pairing.silence);
    return pairings;
}

// A secondary may be larger than its primary for a while, but never smaller.
void expand_relationship(Job& job, const Vdisk& vdisk, uint64_t added_sectors) {
    const vdisk::Replica replica = vdisk.plan.replica;
    const Relationship& relationship = job.take(*job.config.relationship_with(replica.key));
    const RemoteSet set{relationship.name, replica.key, replica.partner};
    const std::vector<Pairing> all =
        connected_pairings(job, {relationship.name, replica.set, replica.partner});
    const auto pairing = std::ranges::find(all, set.key, [](const Pairing& each) { return each.record.key; });
    if (pairing == all.end()) throw Error("Another command changed {} meanwhile; run this again", set.name);
    // From the smaller, so that a command that was cut short does not grow the other twice.
    const auto [least, most] = std::minmax(pairing->here.sectors, pairing->there.sectors);
    Order order{.kind = Kind::grow, .is_rehearsal = true, .sectors = least + added_sectors};
    if (order.sectors < most)
        throw Refusal(Code::sizes_differ, "One side of {} has grown by {} bytes already; add at least that",
                      set.name, (most - least) * sector_bytes);
    const bool is_first_here = pairing->here.is(RemoteRole::secondary);
    give(job, set, !is_first_here, order);
    order.is_rehearsal = false;
    give(job, set, is_first_here, order);
    give(job, set, !is_first_here, order);
}

std::vector<Command> remote_run_commands() {
    const std::vector<Option> start_options{
        {"primary", "master|aux",
         "The side to keep, which is needed from `idling`. The other is overwritten."},
        {"force", "", "Accepted for SVC's clients; the secondary keeps its last consistent image anyway."},
        {"clean", "", "Accepted for SVC's clients; only what differs is ever copied."},
        wait_option};
    const std::vector<Option> stop_options{
        {"access", "", "Let hosts write to the secondary, as it was when it was last consistent."}};
    const std::vector<Option> switch_options{{"primary", "master|aux", "The new primary.", Need::required}};
    return {
        {"startrcrelationship",
         "Start or resume copying. With -wait, the command lasts until the secondary has caught up.",
         Role::copy_operator,
         start_options,
         {"RELATIONSHIP"},
         start<take_relationship>},
        {"stoprcrelationship",
         "Stop copying; what changes is recorded. If the partner cannot be reached, only this side stops.",
         Role::copy_operator,
         stop_options,
         {"RELATIONSHIP"},
         stop<take_relationship>},
        {"switchrcrelationship",
         "Reverse a running copy, with no loss. Stop the hosts first: the old primary takes no more writes.",
         Role::copy_operator,
         switch_options,
         {"RELATIONSHIP"},
         reverse<take_relationship>},
        {"startrcconsistgrp",
         "Start all the relationships of a group.",
         Role::copy_operator,
         start_options,
         {"GROUP"},
         start<take_remote_group>},
        {"stoprcconsistgrp",
         "Stop all the relationships of a group at one instant.",
         Role::copy_operator,
         stop_options,
         {"GROUP"},
         stop<take_remote_group>},
        {"switchrcconsistgrp",
         "Reverse all the relationships of a group.",
         Role::copy_operator,
         switch_options,
         {"GROUP"},
         reverse<take_remote_group>},
    };
}

}  // namespace svc::mgmt
