#include "mgmt/cluster/admission.h"

#include <fcntl.h>

#include <algorithm>
#include <thread>

#include "core/file_descriptor.h"
#include "core/log.h"
#include "core/random.h"
#include "mgmt/cluster/following.h"

namespace svc::cluster {
namespace {

using namespace std::chrono_literals;

// No request of this node's can take it into the cluster any more.
class Refused : public Error {
public:
    using Error::Error;
};

// A file by which the admin allows something once. A key or an option would be left in place.
class Permit {
public:
    Permit(const Context& context, std::string_view name)
        : directory_(context.settings.state_dir), path_(fmt::format("{}/{}", directory_, name)) {}

    const std::string& path() const { return path_; }
    bool is_given() const { return ::access(path_.c_str(), F_OK) == 0; }
    void use_up() const {
        if (::unlink(path_.c_str()) == 0)
            ::fsync(FileDescriptor(::open(directory_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
        else if (errno != ENOENT)
            throw Error("cannot remove {}: {}", path_, errno_text(errno));
    }

private:
    std::string directory_;
    std::string path_;
};

RosterEntry own_entry(const Context& context, uint32_t node, uint64_t token) {
    return {node, context.settings.name, context.settings.fabric_advertise->text(), token};
}

Txn enrolment(const Context& context, const Live& live, const RosterEntry& entry) {
    Roster roster = live.roster;
    ++roster.version;
    std::erase_if(roster.nodes, [&entry](const RosterEntry& other) { return other.id == entry.id; });
    roster.nodes.push_back(entry);
    std::sort(roster.nodes.begin(), roster.nodes.end(),
              [](const auto& a, const auto& b) { return a.id < b.id; });
    const Keys& keys = context.keys;
    return {{Condition::unchanged(keys.identity(), live.at(keys.identity()).modified),
             Condition::unchanged(keys.roster(), live.at(keys.roster()).modified)},
            {Operation::put(keys.roster(), encode(roster))}};
}

const RosterEntry* namesake(const Context& context, const Roster& roster) {
    const auto entry = std::find_if(roster.nodes.begin(), roster.nodes.end(), [&](const RosterEntry& each) {
        return each.name == context.settings.name;
    });
    return entry == roster.nodes.end() ? nullptr : &*entry;
}

// Not drained: the cache may hold writes, and only this node's store has the reservations.
group::Record record_listing(const Context& context, uint32_t node, uint64_t cache, uint64_t epoch) {
    return {.epoch = epoch,
            .caches = {{node, cache}},
            .drained = false,
            .ups = context.settings.ups,
            .lease = context.settings.lease};
}

// The step that makes `records` the whole configuration, in an etcd that is as `live` saw it.
std::optional<Txn> stage_era(Context& context, const Live& live, Identity identity, const Roster& roster,
                             const Position& previous, const Records& records) {
    const Keys& keys = context.keys;
    auto staged = context.log.stage(
        previous, records, true, {Condition::unchanged(keys.identity(), live.at(keys.identity()).modified)});
    if (!staged) return std::nullopt;
    identity.etcd_id = live.outcome.etcd_id;
    identity.first_sequence = staged->position.sequence;
    staged->txn.then.push_back(Operation::put(keys.identity(), encode(identity)));
    staged->txn.then.push_back(Operation::put(keys.roster(), encode(roster)));
    return std::move(staged->txn);
}

void put_record(const Keys& keys, Txn& txn, uint32_t group, const std::optional<group::Record>& record) {
    txn.then.push_back(record ? Operation::put(keys.record(group), encode(*record))
                              : Operation::erase(keys.record(group)));
    txn.then.push_back(Operation::erase(keys.states(group), end_of(keys.states(group))));
}

class Applicant {
public:
    Applicant(Context& context, const Options& options)
        : context_(context), options_(options), application_(context.copy.membership()) {
        if (application_.token == 0) application_ = {context.settings.system_name, SystemRandom().next() | 1};
    }

    // True once it is a member. Each step reads afresh, which settles races and lost answers alike.
    bool step() {
        const Live live = Live::read(context_.etcd, context_.keys, 0);
        if (const RosterEntry* entry = live.roster.with_token(application_.token)) {
            complete(live, entry->id);
            return true;
        }
        live.identity ? join(live) : found(live);
        return false;
    }

private:
    // From here on the store is no single node's, as etcd may take the node in without its hearing of it.
    void apply(const Txn& txn) {
        context_.copy.save(application_);
        context_.etcd.run(txn);
    }

    void found(const Live& live) {
        const mgmt::Settings& settings = context_.settings;
        if (options_.has_objects && settings.io_group != 0)
            throw Refused(
                "a single node keeps its vdisks and its names by becoming node 1, of I/O group 0; set "
                "cluster.io_group = 0");
        const Seed seed = options_.seed();
        Identity identity{.system_id = seed.system_id, .era = 1};
        SystemRandom().fill(identity.secret);
        Records records = context_.copy.load();
        overlay(records, seed.changes, true);
        const uint32_t node = group::node_id_at(settings.io_group, 0);
        auto txn = stage_era(context_, live, identity, {1, {own_entry(context_, node, application_.token)}},
                             {}, records);
        if (!txn) return;
        for (uint32_t group = 0; group < group::max_groups; ++group) {
            if (const auto states = seed.states.find(group); states != seed.states.end()) {
                plant_states(live, group, states->second);
                txn->then.push_back(Operation::put(context_.keys.record(group), encode(group::Record{})));
                continue;
            }
            const bool brings_data = options_.has_objects && group == 0;
            put_record(
                context_.keys, *txn, group,
                brings_data ? record_listing(context_, node, options_.cache_id(), 1) : group::Record{});
        }
        apply(*txn);
    }

    // Ahead of the founding, as they may be too many for one transaction.
    void plant_states(const Live& live, uint32_t group, const group::States& states) {
        const Keys& keys = context_.keys;
        const Condition unfounded = Condition::unchanged(keys.identity(), live.at(keys.identity()).modified);
        const std::string prefix = keys.states(group);
        context_.etcd.run({{unfounded}, {Operation::erase(prefix, end_of(prefix))}});
        for (const auto& [key, state] : states)
            context_.etcd.run(
                {{unfounded},
                 {Operation::put(prefix + std::to_string(key),
                                 {reinterpret_cast<const char*>(state.data()), state.size()})}});
    }

    void join(const Live& live) {
        if (options_.has_objects)
            throw Refused(
                "{} holds a single node's pools or hosts, so this node can found a cluster but not join one, "
                "and cluster {} exists. "
                "To keep the data, choose another cluster.name; or, if that cluster holds nothing of value, "
                "stop its nodes, empty "
                "their state_dirs, run {} and start this node first. To give the data up, empty this "
                "state_dir",
                context_.settings.state_dir, application_.cluster, erase_command(context_));
        check_etcd(context_, membership_in(live, 1), live);
        const uint32_t node = choose_place(live);
        Txn txn = enrolment(context_, live, own_entry(context_, node, application_.token));
        txn.conditions.push_back(Condition::unchanged(context_.keys.presence(node), 0));
        txn.then.push_back(Operation::erase(context_.keys.seat(node)));
        apply(txn);
    }

    uint32_t choose_place(const Live& live) const {
        const uint32_t group = context_.settings.io_group;
        if (const RosterEntry* other = namesake(context_, live.roster)) {
            if (live.present.contains(other->id))
                throw Refused(
                    "the name {} is in use by node {} of cluster {}, which is running; give this node "
                    "another name",
                    other->name, other->id, application_.cluster);
            if (replacing_.is_given() && group::group_of(other->id) == group) return other->id;
            throw Refused(
                "the name {0} is in use by node {1}, of I/O group {2}; give this node another name. If it is "
                "that node, "
                "without its state_dir, run rmnode {0} on another node first; if none is left, create the "
                "file {3}",
                other->name, other->id, group::group_of(other->id), replacing_.path());
        }
        std::vector<std::string> holders;
        for (const uint32_t node : {group::node_id_at(group, 0), group::node_id_at(group, 1)}) {
            const auto& nodes = live.roster.nodes;
            const auto holder = std::find_if(nodes.begin(), nodes.end(),
                                             [node](const RosterEntry& each) { return each.id == node; });
            if (holder == nodes.end()) return node;
            holders.push_back(holder->name);
        }
        throw Refused(
            "I/O group {} is full, with {}; set another cluster.io_group, or run rmnode on one of them",
            group, mgmt::joined(holders, " and "));
    }

    Membership membership_in(const Live& live, uint32_t node) const {
        const Identity& identity = *live.identity;
        return {application_.cluster, application_.token, node, identity.system_id,
                identity.secret,      identity.era,       {},   live.roster};
    }

    void complete(const Live& live, uint32_t node) {
        Membership membership = membership_in(live, node);
        auto span = context_.log.read_after({});
        if (!span) throw DataLost(context_, "is damaged");
        membership.position = span->position;
        context_.copy.save_others(membership, std::move(span->records), true);
        replacing_.use_up();
        log::info("this is node {} of cluster {}, in I/O group {}", node, membership.cluster,
                  group::group_of(node));
    }

    Context& context_;
    const Options& options_;
    Membership application_;
    Permit replacing_{context_, "replace-node"};
};

// Above any era or epoch that has been counted up from 1, or set like this before.
uint64_t number_from_clock() {
    return std::chrono::duration_cast<std::chrono::microseconds>(
               std::chrono::system_clock::now().time_since_epoch())
        .count();
}

bool needs_restoring(Context& context, const Live& live) {
    const Membership known = context.copy.membership();
    if (!live.identity) return true;
    const Identity& identity = *live.identity;
    // Restored from a node that knew less than this one, and not changed since.
    if (identity.secret == known.secret && identity.era > known.era &&
        identity.first_sequence <= known.position.sequence && identity.first_sequence == live.head.sequence)
        return true;
    try {
        check_etcd(context, known, live);
        follow(context, live);
        return false;
    } catch (const DataLost&) {
        return true;
    }
}

// A backup may still be later than the copy of a node that was away.
void take_what_is_later(Context& context, const Live& live) {
    Membership membership = context.copy.membership();
    if (!live.identity || live.identity->era < membership.era) return;
    if (live.roster.version > membership.roster.version) membership.roster = live.roster;
    auto span = live.head.sequence > membership.position.sequence
                    ? context.log.read_after(membership.position)
                    : std::nullopt;
    if (!span) return context.copy.save(membership);
    membership.position = span->position;
    context.copy.save_others(membership, std::move(span->records), span->whole);
}

// A group that has nodes gets no record: only the admin knows which of their caches is current.
void restore_configuration(Context& context, const Live& live) {
    take_what_is_later(context, live);
    const Membership known = context.copy.membership();
    check_listed(context, known);
    const uint64_t era =
        std::max({known.era, live.identity ? live.identity->era : 0, number_from_clock()}) + 1;
    auto txn = stage_era(context, live, {.system_id = known.system_id, .secret = known.secret, .era = era},
                         known.roster, known.position, context.copy.load());
    if (!txn) return;
    const Keys& keys = context.keys;
    for (uint32_t group = 0; group < group::max_groups; ++group) {
        const bool has_nodes =
            std::any_of(known.roster.nodes.begin(), known.roster.nodes.end(),
                        [group](const RosterEntry& node) { return group::group_of(node.id) == group; });
        put_record(keys, *txn, group, has_nodes ? std::nullopt : std::optional(group::Record{}));
    }
    for (uint32_t node = 1; node <= 2 * group::max_groups; ++node) {
        txn->then.push_back(Operation::erase(keys.seat(node)));
        txn->then.push_back(Operation::erase(keys.presence(node)));
    }
    txn->then.push_back(Operation::erase(keys.locks(), end_of(keys.locks())));
    if (context.etcd.run(*txn).succeeded) log::warning("etcd now has this node's copy of the configuration");
}

}  // namespace

void found_or_join(Context& context, const Options& options) {
    const Deadline deadline = after(options.join_patience);
    Applicant applicant(context, options);
    for (bool said = false;;) {
        try {
            if (applicant.step()) return;
        } catch (const Refused&) {
            if (context.copy.membership().token != 0) context.copy.forget_membership();
            throw;
        } catch (const Unreachable& error) {
            if (has_passed(deadline))
                throw Unreachable(
                    "{}; a node needs it to enter a cluster, so start it or correct cluster.etcd",
                    error.what());
            if (!std::exchange(said, true)) log::warning("waiting to enter the cluster: {}", error.what());
            std::this_thread::sleep_for(100ms);
        }
    }
}

void check_settings(const Context& context) {
    const Membership membership = context.copy.membership();
    const mgmt::Settings& settings = context.settings;
    if (membership.token != 0 && membership.cluster != settings.system_name)
        throw Error(
            "{0} belongs to cluster {1}, not {2}; set cluster.name = \"{1}\", or give this node an empty "
            "state_dir",
            settings.state_dir, membership.cluster, settings.system_name);
    if (!membership.is_complete()) return;
    check_listed(context, membership);
    if (const uint32_t group = group::group_of(membership.node); group != settings.io_group)
        throw Error(
            "this node is in I/O group {0}, not {1}; set cluster.io_group = {0}, or run rmnode and empty {2} "
            "to move it",
            group, settings.io_group, settings.state_dir);
}

void restore_if_asked(Context& context, const Options& options) {
    const Permit permit(context, "restore-etcd");
    const Keys& keys = context.keys;
    const uint32_t node = context.copy.membership().node;
    const uint32_t group = group::group_of(node);
    while (permit.is_given()) {
        const Live live = Live::read(context.etcd, keys, 0);
        if (needs_restoring(context, live)) {
            restore_configuration(context, live);
        } else if (live.at(keys.record(group)).modified == 0) {
            check_listed(context, context.copy.membership());
            Txn txn{{Condition::unchanged(keys.identity(), live.at(keys.identity()).modified),
                     Condition::unchanged(keys.record(group), 0)}};
            put_record(keys, txn, group,
                       record_listing(context, node, options.cache_id(), number_from_clock()));
            if (context.etcd.run(txn).succeeded)
                log::warning("I/O group {} goes on from this node's cache", group);
        } else {
            permit.use_up();
            log::info("etcd lacks nothing now, so {} has been removed", permit.path());
        }
    }
}

bool update_roster(Context& context, const Live& live) {
    const Membership membership = context.copy.membership();
    const RosterEntry entry = own_entry(context, membership.node, membership.token);
    const RosterEntry* listed = live.roster.with_token(entry.token);
    if (listed == nullptr || *listed == entry) return false;
    if (const RosterEntry* other = namesake(context, live.roster); other != nullptr && other != listed)
        throw Expelled("the name {} is in use by node {}; set name = \"{}\" again, or choose another",
                       entry.name, other->id, listed->name);
    context.etcd.run(enrolment(context, live, entry));
    return true;
}

}  // namespace svc::cluster
