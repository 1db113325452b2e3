#include "mgmt/plan_keeper.h"

#include "mgmt/commands/flashcopy.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/drafting.h"
#include "mgmt/events.h"

namespace svc::mgmt {
namespace {

constexpr std::chrono::seconds review_interval{1};

using Warnings = std::map<uint64_t, std::string>;  // The details of alerts, by their objects.

// Only changes are passed on, so an alert that an admin has marked as fixed stays so.
void update_alerts(EventLog& events, const EventKind& kind, EventObject::Type type,
                   std::set<uint64_t>& raised, const Warnings& now) {
    std::erase_if(raised, [&](uint64_t serial) {
        if (!now.contains(serial)) events.clear(kind, {type, serial});
        return !now.contains(serial);
    });
    for (const auto& [serial, detail] : now)
        if (raised.insert(serial).second) events.raise(kind, {type, serial}, detail);
}

bool has_warning_level(const vdisk::CopyPlan& copy) { return copy.placement.thin.warning_sectors != 0; }

}  // namespace

PlanKeeper::PlanKeeper(Node& node)
    : node_(node), worker_("store what the vdisks report", review_interval, [this] { do_round(); }) {}

void PlanKeeper::note_findings() {
    findings_due_ = true;
    worker_.wake();
}

void PlanKeeper::do_round() {
    if (const auto now = std::chrono::steady_clock::now(); now >= next_review_) {
        next_review_ = now + review_interval / 2;
        node_.with_job([this](Job& job) { review_thin_copies(job); });
    }
    if (findings_due_) node_.with_job([this](Job& job) { answer_findings(job); });
    node_.with_job([this](Job& job) { remove_emptied_mdisks(job); });
    node_.with_job(retire_discarded_snapshots);
}

// The findings are taken under the cluster's lock and a valid lease. So this node is the owner after the last
// change, and any later owner starts from a plan that is at least as new as the one that they speak of.
void PlanKeeper::answer_findings(Job& job) {
    job.lock_cluster();
    vdisk::Estate& estate = job.storage().estate();
    const std::vector<vdisk::Findings> reports = job.on_shard([&] {
        findings_due_ = false;
        std::vector<vdisk::Findings> found = estate.take_findings();
        if (job.cluster() != nullptr)
            std::erase_if(found, [&](const vdisk::Findings& each) {
                return !node_.lease_.valid() ||
                       node_.homes_.front().custodian->owner_of(each.vdisk) != job.node_id();
            });
        return found;
    });
    if (reports.empty()) return;
    const vdisk::Draft::Outcome outcome =
        Drafting(job).commit([&](vdisk::Draft& draft) { draft.advance(reports); });
    call_for_each(job.shards().reactor(), outcome.denials,
                  [&](const vdisk::Denial& denial) { estate.deny(denial); });
    if (!outcome.freed_images.empty() || !job.config.discarded_vdisks.empty()) node_.housekeeper_.wake();
}

void PlanKeeper::remove_emptied_mdisks(Job& job) {
    const auto departures = [&job] {
        const vdisk::Books& books = job.space().books();
        Transaction transaction;
        for (const uint64_t serial : job.config.emptying_mdisks)
            if (const Mdisk& mdisk = job.config.mdisks.at(serial);
                books.has_mdisk(serial) && !books.allocator(mdisk.pool).in_use(serial) &&
                !job.is_claimed(mdisk))
                transaction.put(as_unmanaged(mdisk));
        return transaction;
    };
    if (departures().changes.empty()) return;
    job.lock_cluster();
    if (Transaction transaction = departures(); !transaction.changes.empty())
        job.commit(std::move(transaction));
    node_.housekeeper_.wake();
}

void PlanKeeper::review_thin_copies(Job& job) {
    std::vector<const vdisk::Plan*> watched;
    for (const auto& [serial, plan] : job.catalog().plans())
        if (!plan.retired && std::ranges::any_of(plan.copies, has_warning_level)) watched.push_back(&plan);
    Warnings warnings;
    call_for_each(
        job.shards().reactor(), watched, [&, &estate = job.storage().estate()](const vdisk::Plan* plan) {
            if (!estate.has(plan->serial)) return;
            for (const vdisk::CopyFacts& facts : estate.facts(plan->serial).copies)
                if (const vdisk::CopyPlan* copy = plan->find_copy(facts.id);
                    copy != nullptr && has_warning_level(*copy) &&
                    facts.used_sectors >= copy->placement.thin.warning_sectors)
                    warnings[plan->serial] = fmt::format("copy {} uses {} of {}", copy->number,
                                                         capacity_text(facts.used_sectors * sector_bytes),
                                                         capacity_text(plan->sectors * sector_bytes));
        });
    update_alerts(job.events, thin_warning, EventObject::Type::vdisk, warned_vdisks_, warnings);
}

void PlanKeeper::review_pools() {
    const vdisk::Books& books = node_.space_.books();
    std::vector<uint64_t> crossed;
    Warnings warnings;
    std::erase_if(low_pools_, [&](uint64_t pool) { return !books.pools().contains(pool); });
    for (const auto& [serial, space] : books.pools()) {
        if (books.is_low(serial) ? low_pools_.insert(serial).second : low_pools_.erase(serial) > 0)
            crossed.push_back(serial);
        const Pool& pool = node_.config_.pools.at(serial);
        if (pool.warning == 0) continue;
        const uint64_t taken = space.extents() - space.free_extents();
        if (taken > 0 && 100 * taken >= pool.warning * space.extents())
            warnings[serial] = fmt::format("{} of {} are given out", capacity_text(taken * pool.extent_bytes),
                                           capacity_text(space.extents() * pool.extent_bytes));
    }
    call_for_each(node_.shards_.reactor(), crossed, [&](uint64_t pool) {
        node_.storage_->estate().set_pool_low(pool, low_pools_.contains(pool));
    });
    update_alerts(node_.events_, pool_warning, EventObject::Type::pool, warned_pools_, warnings);
}

}  // namespace svc::mgmt
