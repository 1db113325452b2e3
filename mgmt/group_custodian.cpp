#include "mgmt/group_custodian.h"

#include "cache/cache.h"
#include "cache/mirror.h"
#include "mgmt/events.h"

namespace svc::mgmt {
namespace {

constexpr Nanos watch_interval = 100 * millisecond;
// An ordinary start or rejoin is over sooner.
constexpr Nanos alarm_delay = 3 * second;

fabric::LinkConfig link_config(const Settings& settings, const cluster::Cluster& cluster) {
    return {.listen = settings.fabric_listen.value(),
            .provider = settings.fabric_provider,
            .cluster = settings.system_name,
            .system_id = cluster.system_id(),
            .secret = cluster.secret(),
            .node = cluster.node_id()};
}

}  // namespace

std::string_view status_text(group::Standing standing) {
    constexpr std::array<std::string_view, 4> texts{"pending", "adding", "online", "deleting"};
    return texts.at(static_cast<size_t>(standing));
}

GroupCustodian::GroupCustodian(const Surroundings& with, const Settings& settings, group::States stored)
    : shard_(with.reactor.shard()),
      cluster_(with.cluster),
      volumes_(with.volumes),
      link_(with.reactor, link_config(settings, cluster_)),
      watch_timer_(shard_),
      unpaired_{partner_missing},
      waiting_{group_waiting} {
    volumes_.open_mirrored(with.memory, link_);
    group::Arbiter& arbiter = cluster_.arbiter(
        [&reactor = with.reactor](std::function<void()> job) { reactor.post(std::move(job)); });
    member_.emplace(group::Surroundings{shard_, with.lease, link_, arbiter, with.environment,
                                        volumes_.cache(), with.local_states},
                    group::Options{cluster_.node_id(), with.memory.id(), settings.lease, settings.ups},
                    std::move(stored));
}

void GroupCustodian::start() {
    member_->start();
    watch();
}

void GroupCustodian::set_partner(std::optional<SocketAddress> address) {
    has_partner_ = address.has_value();
    link_.set_partner(group::partner_of(cluster_.node_id()), address);
}

uint64_t GroupCustodian::copies_of(uint64_t serial) const {
    return volumes_.cache().mirror().copies_of(serial);
}

void GroupCustodian::watch() {
    if (standing_ != member_->standing() || detail_ != member_->detail()) {
        standing_ = member_->standing();
        detail_ = member_->detail();
        cluster_.publish(std::string(status_text(*standing_)), detail_);
    }
    const bool serves = standing_ == group::Standing::online;
    update(unpaired_, has_partner_ && !member_->paired() && (serves || unpaired_.raised));
    update(waiting_, standing_ == group::Standing::waiting);
    watch_timer_.start(watch_interval, [this] { watch(); });
}

void GroupCustodian::update(Alarm& alarm, bool holds) {
    if (!holds) {
        alarm.since.reset();
        if (std::exchange(alarm.raised, false)) shard_.events().clear(alarm.kind, {});
        return;
    }
    if (!alarm.since) alarm.since = shard_.now();
    if (shard_.now() - *alarm.since >= alarm_delay && !std::exchange(alarm.raised, true))
        shard_.events().raise(alarm.kind, {}, detail_);
}

}  // namespace svc::mgmt
