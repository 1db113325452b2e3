#include "mgmt/health/inspector.h"

#include <ctime>

#include "cache/events.h"
#include "drivers/fabric/events.h"
#include "mgmt/events.h"
#include "mgmt/facts.h"
#include "vdisk/events.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::seconds inspection_interval{1};
// An ordinary restart is over sooner.
constexpr std::chrono::seconds absence_grace{3};
// A plan follows what its owner has found out only after a moment.
constexpr int64_t settling_seconds = 3;
// The fabric repeats a refusal that goes on once a minute.
constexpr int64_t refusal_seconds = 130;

bool is_about_layers(const Event& alert) {
    constexpr std::array kinds{vdisk::thin_full,       vdisk::copy_stale,         vdisk::flashcopy_stopped,
                               vdisk::copying_blocked, vdisk::remote_interrupted, vdisk::remote_late,
                               cache::destage_failed};
    return std::ranges::count(kinds, alert.id, &EventKind::id) > 0;
}

// `facts` are null if another node has the vdisk.
bool still_holds(const Job& job, const Event& alert, const vdisk::Plan& plan, const VdiskFacts* facts) {
    const auto is_behind = [facts](const vdisk::CopyPlan& copy) {
        return !copy.in_sync || (facts != nullptr && !copy_facts(*facts, copy).in_sync);
    };
    const auto cannot_grow = [&job](const vdisk::CopyPlan& copy) {
        const vdisk::Thin& thin = copy.placement.thin;
        return thin && (!thin.autoexpand || job.space().books().is_low(copy.pool));
    };
    // The next owner does not raise these two again.
    if (alert.id == vdisk::copy_stale.id) return std::ranges::any_of(plan.copies, is_behind);
    if (alert.id == vdisk::flashcopy_stopped.id)
        return plan.incomplete || (facts != nullptr && !facts->online);
    if (facts == nullptr) return false;

    const vdisk::Replica& replica = plan.replica;
    const bool is_sending = replica.running && replica.role == vdisk::Replica::Role::primary;
    const int64_t age = wall_milliseconds() - std::max(replica.freeze_time, facts->replica.freeze_time);
    switch (alert.id) {
        case vdisk::thin_full.id: return std::ranges::any_of(plan.copies, cannot_grow);
        case vdisk::copying_blocked.id:
            return std::ranges::any_of(plan.copies, is_behind) ||
                   job.catalog().link_onto(plan.serial) != nullptr;
        case vdisk::remote_interrupted.id: return is_sending;
        case vdisk::remote_late.id:
            return is_sending && replica.cycle_seconds != 0 && age > int64_t{2000} * replica.cycle_seconds;
        default: return true;
    }
}

void clear_outlived_alerts(Job& job) {
    const int64_t now = std::time(nullptr);
    std::vector<Event> alerts;
    for (Event& alert : job.events.standing()) {
        if (alert.id == fabric::events::refused.id && now - alert.last_time > refusal_seconds)
            job.events.resolve(alert);
        if (is_about_layers(alert) && now - alert.last_time >= settling_seconds)
            alerts.push_back(std::move(alert));
    }
    if (alerts.empty()) return;
    const auto own = own_facts(job, alerts.size() == 1 ? alerts.front().object.serial : 0);
    for (const Event& alert : alerts) {
        const Vdisk* vdisk = job.config.vdisks.find(alert.object.serial);
        if (vdisk == nullptr) continue;
        const VdiskFacts* facts = nullptr;
        if (vdisk->io_group() == group::group_of(job.node_id())) {
            const auto found = own.find(vdisk->serial);
            if (found == own.end() || found->second.owner == 0) continue;  // Nothing is known.
            if (found->second.owner == job.node_id()) facts = &found->second;
        }
        if (!still_holds(job, alert, vdisk->plan, facts)) job.events.resolve(alert);
    }
}

}  // namespace

std::vector<Event> absent_nodes(const Job& job) {
    std::vector<Event> alerts;
    if (job.cluster() == nullptr || !job.cluster()->fault().empty()) return alerts;
    for (const cluster::NodeInfo& node : job.nodes())
        if (node.standing == "offline")
            alerts.push_back({.id = node_offline.id,
                              .alert = true,
                              .object_type = "node",
                              // Nodes have no serials, and no object's will come near these.
                              .object = {INT64_MAX - uint64_t{node.id}, node.id, node.name},
                              .first_time = std::time(nullptr),
                              .description = node.detail});
    return alerts;
}

Inspector::Inspector(const WithJob& with_job)
    : worker_("review the alerts", inspection_interval, [this, with_job] {
          with_job([this](Job& job) {
              review_nodes(job);
              clear_outlived_alerts(job);
          });
      }) {
    worker_.start();
}

void Inspector::review_nodes(Job& job) {
    const auto now = std::chrono::steady_clock::now();
    auto ended = std::exchange(absences_, {});
    for (const Event& alert : absent_nodes(job)) {
        const uint64_t serial = alert.object.serial;
        const auto known = ended.extract(serial);
        Absence& absence = absences_[serial] = known ? known.mapped() : Absence{now};
        if (now - absence.since < absence_grace || std::exchange(absence.is_reported, true)) continue;
        job.events.name_object(alert.object);
        job.events.raise(node_offline, {EventObject::Type::node, serial}, alert.description);
    }
    for (const auto& [serial, absence] : ended)
        job.events.clear(node_offline, {EventObject::Type::node, serial});
}

}  // namespace svc::mgmt
