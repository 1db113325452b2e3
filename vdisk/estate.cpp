#include "vdisk/estate.h"

#include "vdisk/stack.h"

namespace svc::vdisk {
namespace {

// The mapping without what may change under I/O.
FlashPlan shape_of(FlashPlan flash) {
    flash.group = flash.rate = flash.clean_rate = 0;
    flash.autodelete = flash.prepared = flash.refused = false;
    return flash;
}

}  // namespace

Estate::Estate(Shard& shard, Steward& steward)
    : grounds_(std::make_unique<Grounds>(shard, steward)), report_timer_(shard) {}

Estate::~Estate() { grounds_->errands.abandon(); }

void Estate::attach_mdisk(uint64_t mdisk, BlockDevice& device, uint64_t pool, uint64_t extent_sectors,
                          const MdiskLayout& layout) {
    grounds_->attach(mdisk, device, pool, extent_sectors, layout);
}

void Estate::detach_mdisk(uint64_t mdisk) { grounds_->mdisk(mdisk).device = nullptr; }

void Estate::set_pool_low(uint64_t pool, bool low) {
    const bool is_news = low ? grounds_->low_pools.insert(pool).second : grounds_->low_pools.erase(pool) > 0;
    if (!is_news) return;
    for (const auto& entry : stacks_) entry.second->mirror().review_pools();
}

const Catalog& Estate::catalog() const { return grounds_->catalog; }
BlockDevice& Estate::device(uint64_t vdisk) { return *stacks_.at(vdisk); }
Custody& Estate::custody(uint64_t vdisk) { return *stacks_.at(vdisk); }
Facts Estate::facts(uint64_t vdisk) const { return has(vdisk) ? stacks_.at(vdisk)->facts() : Facts(); }

void Estate::apply(const Update& update) {
    std::set<uint64_t> reshaped;
    std::set<uint64_t> retuned;
    for (const auto& [serial, flash] : update.flashes) {
        const auto old = catalog().flashes().find(serial);
        const FlashPlan* before = old == catalog().flashes().end() ? nullptr : &old->second;
        if (before == nullptr && !flash) continue;
        const bool is_light = before != nullptr && flash && shape_of(*before) == shape_of(*flash);
        (is_light ? retuned : reshaped)
            .insert({flash ? flash->source : before->source, flash ? flash->target : before->target});
    }
    grounds_->catalog.apply(update);

    for (const auto& [serial, plan] : update.plans) {
        const auto known = stacks_.find(serial);
        if (known == stacks_.end()) {
            if (!plan) continue;
            stacks_[serial] = std::make_unique<Stack>(*this, *grounds_, *plan);
            reshaped.insert(serial);
        } else if (!plan) {
            known->second->yield();
        } else {
            (known->second->take(*plan) ? reshaped : retuned).insert(serial);
        }
    }
    for (const uint64_t vdisk : reshaped) close(vdisk);
    for (const auto& [serial, flash] : update.flashes)
        if (flash && !closed_.contains(flash->target)) stacks_.at(flash->target)->flash().retune(*flash);
    for (const uint64_t vdisk : retuned) stacks_.at(vdisk)->review();
    rework_idle();
    // Remote copy follows the catalog, and cannot wait for a gate.
    for (const auto& entry : update.plans)
        if (closed_.contains(entry.first)) on_review_(entry.first);
}

std::set<uint64_t> Estate::entangled_with(uint64_t vdisk) const {
    std::set<uint64_t> found;
    for (std::vector<uint64_t> pending{vdisk}; !pending.empty();) {
        const uint64_t next = pending.back();
        pending.pop_back();
        const auto stack = stacks_.find(next);
        if (stack == stacks_.end() || !found.insert(next).second) continue;
        pending.insert(pending.end(), stack->second->ties().begin(), stack->second->ties().end());
        for (const FlashPlan* flash : catalog().flashes_at(next))
            pending.insert(pending.end(), {flash->source, flash->target, flash->parent_vdisk, flash->anchor});
    }
    return found;
}

void Estate::close(uint64_t vdisk) {
    if (!stacks_.contains(vdisk)) return;
    // `rework_idle` closes whatever has been tied to it since.
    if (closed_.contains(vdisk)) return;
    for (const uint64_t member : entangled_with(vdisk)) {
        closed_.insert(member);
        stacks_.at(member)->close();
    }
}

void Estate::rework_soon() {
    if (!rework_entry_.linked())
        grounds_->shard.run_queue().sched_async(rework_entry_, [this] { rework_idle(); });
}

void Estate::rework_idle() {
    for (std::set<uint64_t> pending = closed_; !pending.empty();) {
        const std::set<uint64_t> vdisks = entangled_with(*pending.begin());
        bool is_idle = true;
        for (const uint64_t vdisk : vdisks) {
            pending.erase(vdisk);
            closed_.insert(vdisk);
            stacks_.at(vdisk)->close();
            is_idle = is_idle && stacks_.at(vdisk)->is_idle();
        }
        if (is_idle) rework(vdisks);
    }
}

void Estate::rework(const std::set<uint64_t>& vdisks) {
    for (const uint64_t vdisk : vdisks) stacks_.at(vdisk)->look_back();
    std::map<uint64_t, Stack*> staying;
    for (const uint64_t vdisk : vdisks) {
        closed_.erase(vdisk);
        if (has(vdisk))
            staying[vdisk] = stacks_.at(vdisk).get();
        else
            stacks_.erase(vdisk);
    }
    for (const auto& entry : staying) entry.second->reshape();

    const FlashCopy::Lookup lookup = [this](uint64_t vdisk) -> FlashCopy& {
        return stacks_.at(vdisk)->flash();
    };
    for (std::map<uint64_t, Stack*> unwired = staying; !unwired.empty();) {
        const std::set<uint64_t> members = catalog().graph_of(unwired.begin()->first);
        const auto graph =
            members.size() > 1 ? std::make_shared<FlashGraph>(grounds_->shard.run_queue()) : nullptr;
        for (const uint64_t member : members) unwired.extract(member).mapped()->wire(lookup, graph);
    }
    for (const auto& entry : staying) entry.second->open();
}

void Estate::note_findings(uint64_t vdisk, bool urgent) {
    reporting_.insert(vdisk);
    if (report_is_due_ || (!urgent && report_timer_.running())) return;
    report_is_due_ = urgent;
    report_timer_.start(urgent ? 0 : second, [this] { announce_findings(); });
}

void Estate::announce_findings() {
    report_is_due_ = false;
    std::erase_if(reporting_,
                  [this](uint64_t vdisk) { return !has(vdisk) || !stacks_.at(vdisk)->findings(); });
    if (reporting_.empty()) return;
    // A node that may have been deposed knows nothing for sure.
    const bool has_lease = grounds_->steward.has_lease();
    report_timer_.start(has_lease ? second : second / 10, [this] { announce_findings(); });
    if (has_lease) grounds_->steward.on_findings();
}

std::vector<Findings> Estate::take_findings() {
    std::vector<Findings> all;
    if (!grounds_->steward.has_lease()) return all;
    for (const uint64_t vdisk : reporting_) {
        std::optional<Findings> found = has(vdisk) ? stacks_.at(vdisk)->findings() : std::nullopt;
        if (found) all.push_back(std::move(*found));
    }
    return all;
}

void Estate::deny(const Denial& denial) {
    if (has(denial.vdisk)) stacks_.at(denial.vdisk)->mirror().deny(denial);
}

}  // namespace svc::vdisk
