#include "mgmt/cluster/following.h"

#include "core/log.h"

namespace svc::cluster {
namespace {

constexpr std::string_view went_back = "has gone back to an earlier state, as from a backup";

bool is_behind(const Context& context, const Membership& known, const Live& live) {
    const Position& head = live.head;
    if (live.identity->era != known.era) return live.identity->era < known.era;
    return head.sequence < known.position.sequence ||
           (head.sequence == known.position.sequence && head.id != known.position.id) ||
           live.roster.version < known.roster.version ||
           live.at(context.keys.record(group::group_of(known.node))).modified < known.record_revision;
}

void replace_identity(Context& context, const Live& live, const Identity& identity) {
    const std::string key = context.keys.identity();
    context.etcd.run(
        {{Condition::unchanged(key, live.at(key).modified)}, {Operation::put(key, encode(identity))}});
}

}  // namespace

DataLost::DataLost(const Context& context, std::string_view how)
    : Error(
          "the etcd of cluster {} {}; if cluster.etcd is right and its data is gone, stop all nodes, create "
          "the file "
          "{}/restore-etcd on the node of each I/O group that served last, and start them (see docs/etcd.md)",
          context.settings.system_name, how, context.settings.state_dir) {}

std::string erase_command(const Context& context) {
    return fmt::format("etcdctl del --prefix {}", mgmt::shell_quoted(context.keys.root()));
}

void denounce(Context& context, const Live& live) {
    Identity identity = *live.identity;
    identity.outdated = true;
    try {
        replace_identity(context, live, identity);
    } catch (const Error& error) {
        log::warning("cannot tell the other nodes that etcd is outdated: {}", error.what());
    }
    throw DataLost(context, went_back);
}

void check_etcd(Context& context, const Membership& known, const Live& live) {
    if (!live.identity) throw DataLost(context, "holds nothing of it");
    const Identity& identity = *live.identity;
    if (identity.system_id != known.system_id || identity.secret != known.secret)
        throw Error(
            "{} belongs to system {:016X}, but cluster {} in this etcd is another one, {:016X}; correct "
            "cluster.etcd or state_dir. "
            "If a blank node has founded it in a wiped etcd, stop that node, empty its state_dir, and run: "
            "{}",
            context.settings.state_dir, known.system_id, known.cluster, identity.system_id,
            erase_command(context));
    if (identity.outdated) throw DataLost(context, went_back);
    if (identity.etcd_id != live.outcome.etcd_id)
        throw DataLost(context, "has been restored from a backup, or copied");
    if (is_behind(context, known, live)) denounce(context, live);
    if (identity.era > known.era && identity.first_sequence <= known.position.sequence)
        throw Error(
            "etcd was restored from a node that lacked the last {} changes that this one has; to restore it "
            "from this "
            "one, stop all nodes and create the file {}/restore-etcd; to give those changes up, run rmnode "
            "and empty that directory",
            known.position.sequence + 1 - identity.first_sequence, context.settings.state_dir);
}

void follow(Context& context, const Live& live) {
    Membership membership = context.copy.membership();
    const Position from = membership.position;
    const bool new_era = membership.era != live.identity->era;
    membership.era = live.identity->era;
    if (new_era || live.roster.version > membership.roster.version) membership.roster = live.roster;
    const uint64_t record_revision = live.at(context.keys.record(group::group_of(membership.node))).modified;
    if (new_era || record_revision > membership.record_revision) membership.record_revision = record_revision;
    if (live.head.sequence <= from.sequence) return context.copy.save(membership);

    auto span = context.log.read_after(new_era ? Position{} : from);
    if (!span) denounce(context, live);
    membership.position = span->position;
    context.copy.save_others(membership, std::move(span->records), span->whole);
}

bool raise_layout(Context& context, const Live& live) {
    Identity identity = *live.identity;
    if (std::exchange(identity.layout, layout_version) == layout_version) return false;
    replace_identity(context, live, identity);
    return true;
}

void check_listed(const Context& context, const Membership& membership) {
    if (membership.roster.with_token(membership.token) == nullptr)
        throw Expelled("this node has been removed from cluster {}; to join again as a new node, empty {}",
                       membership.cluster, context.settings.state_dir);
}

}  // namespace svc::cluster
