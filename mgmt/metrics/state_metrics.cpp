// The gauges: how the nodes, the cache, the back end, the vdisks and their copies are doing.
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/pools.h"
#include "mgmt/commands/subjects.h"
#include "mgmt/facts.h"
#include "mgmt/health/remedies.h"
#include "mgmt/metrics/metrics.h"
#include "mgmt/partners.h"

namespace svc::mgmt {
namespace {

// The gauges of one object.
struct Gauges {
    template <class Number>
    const Gauges& operator()(std::string_view name, std::string_view help, Number value) const {
        page.gauge(name, help, labels, static_cast<double>(value));
        return *this;
    }

    Exposition& page;
    Labels labels;
};

double percent_as_ratio(uint32_t percent) { return percent / 100.0; }

void export_node(Exposition& page, Job& job) {
    const CacheFacts cache = job.ask(job.node_id(), {Question::Topic::cache}, {}).cache;
    page.gauge("build_info", "Always 1.",
               {{"version", SVC_VERSION}, {"system", job.settings.system_name}, {"node", job.settings.name}},
               1);
    const Gauges own{page, {}};
    own("cache_size_bytes", "The cache's pages.", cache.pages * page_bytes);
    own("cache_used_bytes", "Pages that hold anything.", (cache.pages - cache.free_pages) * page_bytes);
    own("cache_dirty_bytes", "This node's writes that the back end lacks.", cache.dirty_pages * page_bytes);
    if (job.cluster() != nullptr)
        own("etcd_usable", "1 if etcd can be used.", job.cluster()->fault().empty());
    for (const cluster::NodeInfo& node : job.nodes()) {
        Gauges{page, {{"node", node.name}, {"io_group", io_group_name(group::group_of(node.id))}}}(
            "node_online", "1 if that node is online, as this one sees it.", node.standing == "online");
        if (node.id != group::partner_of(job.node_id())) continue;
        own("cache_mirrored", "1 while writes go to the partner's cache too.", cache.is_mirrored);
        own("cache_partner_bytes", "Copies of the partner's dirty pages.", cache.copied_pages * page_bytes);
    }
    for (const auto& [id, partnership] : job.config.partnerships.by_id())
        if (!partnership.stopped)
            Gauges{page, {{"partner", partnership.name}}}(
                "partnership_connected", "1 if this node has a connection to that system.",
                job.partners().contact(partnership).reach == fabric::Reach::connected);
}

void export_alerts(Exposition& page, const EventLog& events) {
    std::map<uint32_t, uint64_t> counts;
    for (const Remedy& remedy : remedies()) counts[remedy.event_id] = 0;
    for (const Event& alert : events.standing()) ++counts[alert.id];
    for (const auto& [id, count] : counts) {
        const std::string severity(severity_text(remedy_for(id).severity));
        Gauges{page, {{"event_id", std::to_string(id)}, {"severity", severity}}}(
            "unfixed_events", "This node's alerts whose cause is not known to be gone.", count);
    }
}

void export_back_end(Exposition& page, Job& job) {
    for (const auto& [id, pool] : job.config.pools.by_id()) {
        const PoolUsage usage = usage_of(job, pool, {});
        const Gauges gauge{page, {{"pool", pool.name}}};
        gauge("pool_capacity_bytes", "The space that vdisks can have.", usage.capacity);
        gauge("pool_free_bytes", "The space that no vdisk has.", usage.free);
        gauge("pool_virtual_bytes", "The sizes of its vdisks' copies, added up.", usage.virtual_capacity);
    }
    for (const auto& [mdisk, status] : with_status(job, pooled_mdisks(job))) {
        const Labels labels{{"mdisk", mdisk->name}};
        Gauges{page, with_label(labels, "pool", name_text(job.config.pools.find(mdisk->pool)))}(
            "mdisk_online", "1 unless this node has given it up.",
            status.state != backend::MdiskState::offline);
        for (const backend::PathStatus& path : status.paths)
            Gauges{page, with_label(labels, "path", path.name)}(
                "path_usable", "1 if it is active or on standby.",
                path.state == "active" || path.state == "standby");
    }
}

void export_copies(Exposition& page, const Vdisk& vdisk, const VdiskFacts& facts) {
    const vdisk::Plan& plan = vdisk.plan;
    const Labels labels{{"vdisk", vdisk.name}};
    const bool is_mirrored = std::ranges::count(plan.copies, false, &vdisk::CopyPlan::migrant) > 1;
    for (const vdisk::CopyPlan& copy : plan.copies) {
        if (copy.migrant) continue;
        const vdisk::CopyFacts state = copy_facts(facts, copy);
        const Gauges gauge{page, with_label(labels, "copy", std::to_string(copy.number))};
        if (copy.placement.thin)
            gauge("copy_used_bytes", "What a thin copy's data takes.", state.used_sectors * sector_bytes);
        if (!is_mirrored) continue;
        gauge("copy_online", "1 if that copy of a mirrored vdisk can be reached.", state.online);
        gauge("copy_in_sync", "1 if it has every write.", state.in_sync);
        gauge("copy_progress_ratio", "How far it has been synchronized.", percent_as_ratio(state.progress));
    }
    if (!plan.is_migrating()) return;
    uint64_t moved = 0;
    uint64_t extents = 0;
    for (const vdisk::Evacuation& evacuation : plan.evacuations) {
        moved += evacuation.moved;
        extents += evacuation.extents;
    }
    const Gauges gauge{page, labels};
    gauge("migration_progress_ratio", "How much of a vdisk's migration is done.",
          percent_as_ratio(plan.migrant() != nullptr ? copy_facts(facts, *plan.migrant()).progress
                                                     : 100 * moved / std::max<uint64_t>(extents, 1)));
    gauge("migration_paused", "1 if an admin has paused it.",
          plan.migration_paused || plan.migration_rate == 0);
}

void export_flashcopy(Exposition& page, const FlashMap& map, const VdiskFacts& target) {
    using Phase = vdisk::FlashPlan::Phase;
    const Gauges gauge{page, {{"mapping", map.name}}};
    gauge("flashcopy_copying", "1 while the target depends on its source.", map.plan.is_link());
    gauge("flashcopy_stopped", "1 if it stopped before the target was whole.",
          map.plan.phase == Phase::stopped);
    gauge("flashcopy_progress_ratio", "How much the target holds itself.",
          percent_as_ratio(flash_facts(target, map.plan).progress));
}

void export_remote_copy(Exposition& page, const Relationship& relationship, const vdisk::Replica& replica,
                        const vdisk::ReplicaFacts& facts) {
    using RemoteSide = vdisk::Replica::Role;
    constexpr std::array roles{"idle", "primary", "secondary"};
    const Gauges gauge{
        page, {{"relationship", relationship.name}, {"role", roles.at(static_cast<size_t>(replica.role))}}};
    gauge("remote_copy_running", "1 unless it has been stopped on this side.", replica.running);
    gauge("remote_copy_period_seconds", "Its cycle period, or 0 if it is synchronous.",
          replica.cycle_seconds);
    if (replica.role == RemoteSide::idle) return;
    const bool is_primary = replica.role == RemoteSide::primary;
    gauge("remote_copy_connected", "1 if the other side takes part.",
          is_primary ? facts.partner == vdisk::ReplicaFacts::Partner::secondary : facts.is_receiving);
    // Only the primary knows how far a synchronous copy lags.
    const int64_t freeze_time = std::max(replica.freeze_time, facts.freeze_time);
    if (facts.is_synchronized || (freeze_time != 0 && (is_primary || replica.cycle_seconds != 0)))
        gauge("remote_copy_age_seconds", "The most that the secondary lags.",
              facts.is_synchronized
                  ? 0
                  : std::max(0.0, static_cast<double>(wall_milliseconds() - freeze_time) / 1000));
    if (!is_primary) return;
    gauge("remote_copy_synchronized", "1 if every acknowledged write is on both systems.",
          facts.is_synchronized);
    gauge("remote_copy_progress_ratio", "Of the copy or cycle that is under way.",
          percent_as_ratio(facts.progress));
}

// Each is exported by its owner. One that has none is offline on every node of its group.
void export_vdisks(Exposition& page, Job& job) {
    const std::map<uint64_t, VdiskFacts> all = own_facts(job);
    const auto owned = [&](uint64_t serial) -> const VdiskFacts* {
        const auto found = all.find(serial);
        return found != all.end() && found->second.owner == job.node_id() ? &found->second : nullptr;
    };
    for (const auto& [serial, facts] : all) {
        const Vdisk* vdisk = job.config.vdisks.find(serial);
        if (vdisk == nullptr || (facts.owner != job.node_id() && facts.owner != 0)) continue;
        const Gauges gauge{page, {{"vdisk", vdisk->name}}};
        gauge("vdisk_online", "1 if hosts can use it.", facts.online);
        gauge("vdisk_mapped", "1 if any host has it.", !job.config.mappings_to(*vdisk).empty());
        gauge("vdisk_capacity_bytes", "Its size.", vdisk->bytes());
        gauge("vdisk_dirty_bytes", "Its writes that the back end lacks.", facts.dirty_pages * page_bytes);
        if (facts.owner != 0) export_copies(page, *vdisk, facts);
    }
    for (const auto& [id, map] : job.config.flash_maps.by_id())
        if (const VdiskFacts* target = owned(map.plan.target); target != nullptr && !map.plan.controlled)
            export_flashcopy(page, map, *target);
    for (const auto& [id, relationship] : job.config.relationships.by_id())
        if (const VdiskFacts* facts = owned(relationship.vdisk))
            export_remote_copy(page, relationship, job.catalog().plan(relationship.vdisk).replica,
                               facts->replica);
}

}  // namespace

std::vector<const Mdisk*> pooled_mdisks(const Job& job) {
    std::vector<const Mdisk*> mdisks;
    for (const auto& [id, mdisk] : job.config.mdisks.by_id())
        if (mdisk.pool != 0) mdisks.push_back(&mdisk);
    return mdisks;
}

void add_state_metrics(Exposition& page, Job& job) {
    export_node(page, job);
    export_alerts(page, job.events);
    export_back_end(page, job);
    export_vdisks(page, job);
}

}  // namespace svc::mgmt
