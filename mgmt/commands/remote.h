// What the commands for remote copy share, and what other commands need of them.
//
// The two systems share no transaction. So a command gives each its half, in an order that is safe wherever
// it is cut short, and running it again does what is left.
#pragma once

#include "mgmt/commands/progress.h"
#include "mgmt/commands/remote_orders.h"

namespace svc::mgmt {

// By its name, system id or address. Throws Refusal.
const Partnership& named_partnership(const Job& job, const std::string& typed,
                                     Code if_missing = Code::unsuitable_object);

// Its system id. It also refuses one that has never been reached.
uint64_t partner_from(const Job& job, const std::string& typed);

// Both sides of a relationship, as they were just now.
struct Pairing {
    bool is_connected() const { return static_cast<bool>(there.replica); }
    // Null unless that side alone has the role.
    const Side* side_that_is(RemoteRole role) const;
    bool is_running() const;
    std::string_view state() const;
    // Why the two sides cannot work together, and the way out; or nothing.
    std::string mismatch() const;

    Relationship record;
    Side here;
    Side there;
    std::string silence;  // Why the partner has said nothing, if it has not.
};
// Of those that still exist when the systems have answered. It drops the cluster's lock.
std::vector<Pairing> pairings_of(Job& job, const std::vector<const Relationship*>& relationships);

// What starts and stops as one: a consistency group, or a relationship that is in none.
struct RemoteSet {
    std::string name;
    uint64_t key = 0;
    uint64_t partner = 0;
    std::string_view noun;  // As it ends the names of commands.
};
// These claim it and its members.
RemoteSet take_relationship(Job& job, const Arguments& arguments);
RemoteSet take_remote_group(Job& job, const Arguments& arguments);
// Waits a moment for a wire that is just coming up.
void await_partner(Job& job, uint64_t partner);
// Refuses unless there are members, and the partner has each of them too.
std::vector<Pairing> connected_pairings(Job& job, const RemoteSet& set);

void expand_relationship(Job& job, const Vdisk& vdisk, uint64_t added_sectors);
// Of vdisks that have just been removed, as they were. A partner that does not answer keeps its sides.
void tell_partners_of_removal(Job& job, const std::vector<Vdisk>& vdisks);
// That which the vdisk is in, or is the change volume of; or null.
const Relationship* relationship_of(const Job& job, const Vdisk& vdisk);

inline constexpr Option allow_partner_option{
    "allowpartner", "SYSTEM",
    "Let that system make the vdisk an aux, and so overwrite or read it, until it is next mapped to a host; "
    "`none` lets no system."};
void apply_allowed_partner(const Job& job, Vdisk& vdisk, const Arguments& arguments);

std::vector<Command> remote_run_commands();
std::vector<Command> remote_listings();
std::vector<Progress> remote_copies(Job& job, const Followed& followed);

}  // namespace svc::mgmt
