// Making, changing and removing remote copy relationships and their consistency groups.
#include "core/log.h"
#include "mgmt/commands/remote.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

using Kind = Order::Kind;

uint64_t new_key() { return SystemRandom().next() | uint64_t{1} << 63; }

uint64_t chosen_partner(const Job& job, const Arguments& arguments) {
    const auto& all = job.config.partnerships.by_id();
    if (arguments.has("cluster")) return partner_from(job, arguments.text("cluster"));
    if (all.size() == 1) return partner_from(job, all.begin()->second.name);
    throw Refusal(Code::option_missing, "{}",
                  all.empty() ? "There is no partner system; run mkippartnership on both"
                              : "Name the other system with -cluster; see lspartnership");
}

// The partner's half comes first: while this side is unchanged, the command can be repeated here.
void order_both(Job& job, uint64_t partner, const Order& order) {
    await_partner(job, partner);
    order_there(job, partner, order);
    order_here(job, partner, order);
}

// A default name must be free on both systems.
void order_with_free_name(Job& job, uint64_t partner, Order& order, const RegistryBase& registry,
                          const Arguments& arguments) {
    std::string name = job.new_object(registry, arguments).name;
    const std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (size_t number = 0;; name = fmt::format("{}{}", stem, number++)) {
        if (registry.has_name(order.name = name)) continue;
        try {
            order_there(job, partner, order);
            return;
        } catch (const Refusal& refusal) {
            if (refusal.code != Code::already_exists || arguments.has("name") ||
                number > 2 * max_relationships)
                throw;
        }
    }
}

uint32_t period_from(const Arguments& arguments, uint32_t now) {
    arguments.refuse_together("metro", "global");
    const bool cycles = !arguments.has("metro") && (now != 0 || arguments.has("global"));
    if (!cycles && (arguments.has("cycleperiodseconds") || arguments.text_or("cyclingmode", "") == "multi"))
        throw Refusal(Code::conflicting_options, "A synchronous copy has no cycles; give -global");
    if (arguments.has("cycleperiodseconds"))
        return static_cast<uint32_t>(
            arguments.number("cycleperiodseconds", min_cycle_seconds, max_cycle_seconds));
    return !cycles ? 0 : now != 0 ? now : default_cycle_seconds;
}

const RemoteGroup& take_group_for(Job& job, uint64_t partner, const Arguments& arguments) {
    const RemoteGroup& group = job.take(job.config.remote_groups.named(arguments.text("consistgrp")));
    if (group.partner != partner)
        throw Refusal(Code::unsuitable_object, "The consistency group {} is for the system {}", group.name,
                      partner_name(job, group.partner));
    return group;
}

void note_far_side(Job& job, uint64_t key, const Side& far) {
    job.lock_cluster();
    if (const Relationship* stored = job.config.relationship_with(key)) {
        Relationship relationship = *stored;
        relationship.far_vdisk = far.vdisk;
        relationship.far_change_vdisk = far.change_vdisk;
        job.commit(Transaction().put(relationship));
    }
}

// The secondary has the last word on whether it may, so it is asked first.
void join(Job& job, uint64_t partner, uint64_t key, uint64_t set) {
    await_partner(job, partner);
    const Order order{.kind = Kind::join, .key = key, .set = set};
    const Relationship* relationship = job.config.relationship_with(key);
    const Side here = relationship != nullptr ? side_of(job, *relationship) : Side();
    const bool is_first_here = here.is(RemoteRole::secondary);
    if (is_first_here) order_there(job, partner, {});  // Nothing changes unless it answers.
    (is_first_here ? order_here : order_there)(job, partner, order);
    try {
        (is_first_here ? order_there : order_here)(job, partner, order);
    } catch (const Refusal&) {
        (is_first_here ? order_here : order_there)(job, partner,
                                                   {.kind = Kind::join, .key = key, .set = here.replica.set});
        throw;
    }
}

// This side is made before the other and learns of that last, so one that has not was cut short.
void clear_unfinished(Job& job, const Vdisk& master, uint64_t partner, bool in_sync) {
    const Relationship* old = job.config.relationship_with(master.plan.replica.key);
    if (old == nullptr) return;
    const vdisk::Replica& replica = master.plan.replica;
    const bool is_unused = replica.role == RemoteRole::primary && !replica.running && replica.ticket == 0 &&
                           replica.consistent == in_sync;
    if (old->far_vdisk.serial != 0 || replica.partner != partner || !is_unused)
        throw Refusal(Code::already_replicated, "The vdisk {} is in the relationship {} already", master.name,
                      old->name);
    order_both(job, partner, {.kind = Kind::remove, .key = job.take(*old).key});
}

Reply mkrcrelationship(Job& job, const Arguments& arguments) {
    arguments.refuse_together("migration", "global");
    const uint64_t partner = chosen_partner(job, arguments);
    const Vdisk master = job.take(job.config.vdisks.named(arguments.text("master")));
    const uint64_t group = arguments.has("consistgrp") ? take_group_for(job, partner, arguments).key : 0;
    job.use(job.config.pools.at(master.primary().pool));
    if (arguments.has("masterchange")) job.take(job.config.vdisks.named(arguments.text("masterchange")));
    Order aux{.kind = Kind::make,
              .key = new_key(),
              .is_rehearsal = true,
              .vdisk = arguments.text("aux"),
              .change_vdisk = arguments.text_or("auxchange", ""),
              .cycle_seconds = period_from(arguments, 0),
              .in_sync = arguments.has("sync"),
              .is_migration = arguments.has("migration"),
              .master = {{.sectors = master.plan.sectors, .block_bytes = master.plan.block_bytes}}};
    clear_unfinished(job, master, partner, aux.in_sync);
    await_partner(job, partner);
    order_with_free_name(job, partner, aux, job.config.relationships, arguments);

    aux.is_rehearsal = false;
    Order own = aux;
    own.vdisk = master.name;
    own.change_vdisk = arguments.text_or("masterchange", "");
    aux.master = order_here(job, partner, own);
    const Order removal{.kind = Kind::remove, .key = aux.key};
    bool is_made_there = false;
    try {
        const Side far = order_there(job, partner, aux).front();
        is_made_there = true;
        if (group != 0) join(job, partner, aux.key, group);
        note_far_side(job, aux.key, far);
    } catch (const Refusal&) {
        if (is_made_there) order_there(job, partner, removal);
        order_here(job, partner, removal);
        throw;
    }
    const Relationship* made = job.config.relationship_with(aux.key);
    if (made == nullptr) throw Error("Another command has removed the relationship meanwhile");
    return Reply::created("RC Relationship", made->id);
}

bool changes_period(const Arguments& arguments) {
    return std::ranges::any_of(std::array{"metro", "global", "cyclingmode", "cycleperiodseconds"},
                               [&](const char* option) { return arguments.has(option); });
}

void change_period(Job& job, const RemoteSet& set, const Arguments& arguments) {
    if (!changes_period(arguments) || members_of(job, set.key).empty()) return;
    const Pairing pairing = connected_pairings(job, set).front();
    const uint32_t now = pairing.here.replica.cycle_seconds;
    const uint32_t period = period_from(arguments, now);
    if ((period == 0) != (now == 0) && pairing.is_running())
        throw Refusal(Code::wrong_remote_state, "{0} is running; change its type after stoprc{1} {2}",
                      set.name, set.noun, shell_quoted(set.name));
    order_both(job, set.partner, {.kind = Kind::set_period, .key = set.key, .cycle_seconds = period});
}

void rename(Job& job, uint64_t partner, uint64_t key, const Arguments& arguments) {
    if (arguments.has("name"))
        order_both(job, partner, {.kind = Kind::rename, .key = key, .name = arguments.text("name")});
}

void change_volumes(Job& job, const Relationship& relationship, uint64_t partner,
                    const Arguments& arguments) {
    for (const bool is_master : {true, false}) {
        const std::string option = is_master ? "masterchange" : "auxchange";
        if (!arguments.has(option) && !arguments.has("no" + option)) continue;
        const Order order{.kind = Kind::set_change_vdisk,
                          .key = relationship.key,
                          .change_vdisk = arguments.text_or(option, "")};
        (is_master == relationship.is_master ? order_here : order_there)(job, partner, order);
    }
}

Reply chrcrelationship(Job& job, const Arguments& arguments) {
    for (const char* option : {"masterchange", "auxchange"})
        if (arguments.has(option) && !permits(job.caller.role, Role::administrator))
            throw Refusal(Code::not_authorized, "-{} overwrites a vdisk, and so needs the role Administrator",
                          option);
    arguments.require_some_option();
    arguments.refuse_together("consistgrp", "noconsistgrp");
    arguments.refuse_together("masterchange", "nomasterchange");
    arguments.refuse_together("auxchange", "noauxchange");
    Relationship relationship = job.take(job.config.relationships.named(arguments.object()));
    const Vdisk& vdisk = job.config.vdisks.at(relationship.vdisk);
    const vdisk::Replica replica = vdisk.plan.replica;
    job.use(job.config.pools.at(vdisk.primary().pool));
    if (const char* own = relationship.is_master ? "masterchange" : "auxchange"; arguments.has(own))
        job.take(job.config.vdisks.named(arguments.text(own)));
    if (const RemoteGroup* present = job.config.remote_group_with(replica.set)) job.take(*present);
    const uint64_t group =
        arguments.has("consistgrp") ? take_group_for(job, replica.partner, arguments).key : 0;
    apply_name(relationship, job.config.relationships, arguments);
    const bool keeps_period = period_from(arguments, replica.cycle_seconds) == replica.cycle_seconds;
    const bool leaves = arguments.has("noconsistgrp");
    const bool is_alone = leaves || replica.set == relationship.key;
    if (!keeps_period && !is_alone) take_relationship(job, arguments);  // It refuses a group's member.

    if (leaves) join(job, replica.partner, relationship.key, relationship.key);
    if (is_alone)
        change_period(job, {relationship.name, relationship.key, replica.partner, "relationship"}, arguments);
    change_volumes(job, relationship, replica.partner, arguments);
    if (group != 0) join(job, replica.partner, relationship.key, group);
    rename(job, replica.partner, relationship.key, arguments);
    return {};
}

void remove(Job& job, uint64_t partner, const Order& order, bool force) {
    try {
        if (!force) await_partner(job, partner);
        order_there(job, partner, order);
    } catch (const NoAnswer& silence) {
        if (!force) throw Error("{}. With -force, only this side is removed", silence.what());
    }
    order_here(job, partner, order);
}

Reply rmrcrelationship(Job& job, const Arguments& arguments) {
    const Relationship& relationship = job.take(job.config.relationships.named(arguments.object()));
    remove(job, job.catalog().plan(relationship.vdisk).replica.partner,
           {.kind = Kind::remove, .key = relationship.key}, arguments.has("force"));
    return {};
}

Reply mkrcconsistgrp(Job& job, const Arguments& arguments) {
    const uint64_t partner = chosen_partner(job, arguments);
    Order order{.kind = Kind::make_group, .key = new_key()};
    await_partner(job, partner);
    order_with_free_name(job, partner, order, job.config.remote_groups, arguments);
    order_here(job, partner, order);
    const RemoteGroup* made = job.config.remote_group_with(order.key);
    if (made == nullptr) throw Error("Another command has removed the consistency group meanwhile");
    return Reply::created("RC Consistency Group", made->id);
}

Reply chrcconsistgrp(Job& job, const Arguments& arguments) {
    arguments.require_some_option();
    const RemoteSet set = take_remote_group(job, arguments);
    Object renamed = job.config.remote_groups.named(arguments.object());
    apply_name(renamed, job.config.remote_groups, arguments);
    change_period(job, set, arguments);
    rename(job, set.partner, set.key, arguments);
    return {};
}

Reply rmrcconsistgrp(Job& job, const Arguments& arguments) {
    const RemoteSet set = take_remote_group(job, arguments);
    if (!members_of(job, set.key).empty() && !arguments.has("force"))
        throw Refusal(Code::wrong_remote_state,
                      "The consistency group {} has relationships; give -force, and they go on by themselves",
                      set.name);
    remove(job, set.partner, {.kind = Kind::remove_group, .key = set.key}, arguments.has("force"));
    return {};
}

}  // namespace

void tell_partners_of_removal(Job& job, const std::vector<Vdisk>& vdisks) {
    for (const Vdisk& vdisk : vdisks) {
        const vdisk::Replica& replica = vdisk.plan.replica;
        try {
            if (replica) order_there(job, replica.partner, {.kind = Kind::remove, .key = replica.key});
        } catch (const Error& error) {
            log::warning("the far side of the relationship of {} is left: {}", vdisk.name, error.what());
        }
    }
}

const Relationship* relationship_of(const Job& job, const Vdisk& vdisk) {
    if (vdisk.plan.replica) return job.config.relationship_with(vdisk.plan.replica.key);
    for (const vdisk::FlashPlan* flash : job.catalog().flashes_onto(vdisk.serial))
        if (flash->controlled)
            return job.config.relationship_with(job.catalog().plan(flash->source).replica.key);
    return nullptr;
}

Subject remote_copy_commands() {
    const Option cluster{"cluster", "SYSTEM", "The partner; it may be left out if there is only one."};
    const Option new_name{"name", "NAME", "The new name, on both systems."};
    const Option global{"global", "", "Copy in cycles, so that hosts never wait for the link."};
    const Option metro{"metro", "", "Copy each write before it is acknowledged."};
    const Option cycling{"cyclingmode", "multi|none",
                         "Accepted for SVC's clients; -global cycles with either."};
    const Option period{"cycleperiodseconds", "N",
                        "From one cycle's start to the next, from 5 to 86400; at first 300."};
    const Option group{"consistgrp", "GROUP", "The consistency group that it joins."};
    const Option master_change{"masterchange", "VDISK",
                               "A vdisk of the same size, to be overwritten as the master's change volume."};
    const Option aux_change{"auxchange", "VDISK", "The same for the aux."};
    Subject subject{
        "Remote copy",
        {{"mkrcrelationship",
          "Pair a vdisk with one of the same size on a partner system. Hosts can no longer write to that, "
          "and "
          "nothing is copied until the relationship starts. Each side gets a thin change volume.",
          Role::administrator,
          {{"name", "NAME", "On both systems; by default `rcrel` and a number."},
           {"master", "VDISK", "On this system. It is the primary at first.", Need::required},
           {"aux", "VDISK",
            "On the partner. If it may hold data, that system's admin must first run chvdisk -allowpartner.",
            Need::required},
           cluster,
           global,
           cycling,
           period,
           {"sync", "", "The two are known to be alike, so the first copy is left out."},
           {"migration", "",
            "It is to move the vdisk: its `copy_type` is `migration`, and the secondary can be removed at "
            "any time, which ends it."},
           group,
           master_change,
           aux_change},
          {},
          mkrcrelationship},
         {"chrcrelationship",
          "Change a relationship. Its type changes only while it is stopped. Naming a change volume needs "
          "the role Administrator.",
          Role::copy_operator,
          {new_name,
           group,
           {"noconsistgrp", "", "It leaves its group, and goes on by itself."},
           metro,
           global,
           cycling,
           period,
           master_change,
           aux_change,
           {"nomasterchange", "", "Hand back the vdisk that -masterchange named, and make one in its place."},
           {"noauxchange", "", "The same for the aux."}},
          {"RELATIONSHIP"},
          chrcrelationship},
         {"rmrcrelationship",
          "Remove a relationship from both systems. Both vdisks stay, and hosts can write to them; the "
          "secondary "
          "has its last consistent image, if it ever had one.",
          Role::administrator,
          {{"force", "", "Even if the partner cannot be reached, which then keeps its side."}},
          {"RELATIONSHIP"},
          rmrcrelationship},
         {"mkrcconsistgrp",
          "Make a consistency group on both systems. Its secondaries always show one instant together.",
          Role::administrator,
          {{"name", "NAME", "By default `rccstgrp` and a number."}, cluster},
          {},
          mkrcconsistgrp},
         {"chrcconsistgrp",
          "Change a consistency group and its relationships. An empty one takes the type of the first to "
          "join.",
          Role::copy_operator,
          {new_name, metro, global, cycling, period},
          {"GROUP"},
          chrcconsistgrp},
         {"rmrcconsistgrp",
          "Remove a consistency group from both systems.",
          Role::administrator,
          {{"force", "",
            "Even if it has relationships, which go on by themselves, or the partner cannot be reached."}},
          {"GROUP"},
          rmrcconsistgrp}}};
    for (const std::vector<Command>& more : {remote_run_commands(), remote_listings()})
        subject.commands.insert(subject.commands.end(), more.begin(), more.end());
    return subject;
}

}  // namespace svc::mgmt
