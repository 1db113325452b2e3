#include "tests/sim/management.h"

#include "tests/sim/site.h"

namespace svc::sim {
namespace {

const Counter objected("layers", "a command was refused");
const Counter denied("layers", "a pool had no extent for a waiting write");

}  // namespace

Management::Management(Site& site) : witness(site.oracle), site_(site), random_(below(UINT64_MAX)) {
    for (uint64_t pool = 1; pool <= site.plan.pools; ++pool) books_.add_pool(pool, site.plan.extent_sectors);
    for (uint64_t mdisk = 1; mdisk <= site.plan.mdisks; ++mdisk)
        books_.add_mdisk(site.plan.pool_of(mdisk), mdisk, site.plan.layout());
}

vdisk::Draft::Context Management::context() {
    return {[this] { return new_serial(); }, random_,
            [this](uint64_t mdisk) { return !emptying.contains(mdisk); },
            [](uint64_t serial) { return std::to_string(serial); }};
}

bool Management::change(std::string_view what, const Steps& steps) {
    Configuration next = site_.etcd.configuration();
    vdisk::Draft::Outcome outcome;
    try {
        vdisk::Draft draft(books_, context());
        steps(draft, next);
        outcome = draft.finish();
    } catch (const vdisk::Objection& objection) {
        say("{} is refused: {}", what, objection.what());
        objected();
        return false;
    }
    say("configuration {}: {}", site_.etcd.versions.size(), what);
    commit(outcome, std::move(next));
    return true;
}

std::vector<vdisk::Denial> Management::fold(const std::vector<vdisk::Findings>& reports) {
    for (const vdisk::Findings& found : reports) witness.on_findings(found);
    vdisk::Draft draft(books_, context());
    draft.advance(reports);
    const vdisk::Draft::Outcome outcome = draft.finish();
    if (!outcome.denials.empty()) denied();
    if (outcome.update.empty()) return outcome.denials;
    say("configuration {}: findings", site_.etcd.versions.size());
    commit(outcome, site_.etcd.configuration());
    return outcome.denials;
}

void Management::commit(const vdisk::Draft::Outcome& outcome, Configuration next) {
    books_.apply(outcome.update);
    for (const auto& [heir, parent] : outcome.heirs) {
        next[heir] = {.serial = heir,
                      .tenure = heir,
                      .pool = site_.plan.pool_of(heir),
                      .preferred_node = one_of({1U, 2U})};
    }
    for (auto& [serial, record] : next) {
        record.plan = catalog().plan(serial);
        // A change volume retires with its relationship.
        if (record.plan.retired) record.fate = VdiskRecord::Fate::ends;
    }
    witness.on_update(outcome.update);

    // A read of freed space must show. But so must the old maps that its next owner may find there.
    for (const Deeds::Range& freed : site_.deeds.update(books_, site_.etcd.versions.size()))
        if (one_in(2)) site_.array.disk(freed.mdisk).medium.spoil(freed.sector, freed.sectors);

    Version version{std::move(next), catalog().flashes()};
    for (uint64_t pool = 1; pool <= site_.plan.pools; ++pool)
        if (books_.is_low(pool)) version.low_pools.insert(pool);
    site_.etcd.commit(std::move(version));
}

void Management::add_ballast(uint64_t free_extents) {
    change("ballast is added", [&](vdisk::Draft& draft, Configuration&) {
        for (uint64_t mdisk = 1; mdisk <= site_.plan.mdisks; ++mdisk) {
            const uint64_t pool = site_.plan.pool_of(mdisk);
            const uint64_t free = books_.allocator(pool).free_extents(mdisk);
            if (free <= free_extents) continue;
            draft.create(ballast_.emplace_back(new_serial()), sector_bytes,
                         (free - free_extents) * site_.plan.extent_sectors,
                         {{.pool = pool, .mdisks = {mdisk}}});
        }
    });
}

void Management::drop_ballast() {
    if (ballast_.empty()) return;
    change("the ballast is dropped", [this](vdisk::Draft& draft, Configuration&) {
        for (const uint64_t serial : std::exchange(ballast_, {})) {
            draft.retire(serial, false);
            draft.erase(serial);
        }
    });
}

bool Management::may_lack_space(uint64_t vdisk) const {
    return std::ranges::any_of(catalog().plan(vdisk).copies, [this](const vdisk::CopyPlan& copy) {
        return copy.placement.thin && (!ballast_.empty() || !copy.placement.thin.autoexpand);
    });
}

bool Management::is_incomplete(uint64_t vdisk) const {
    const vdisk::FlashPlan* const link = catalog().link_onto(vdisk);
    return catalog().plan(vdisk).incomplete ||
           (link != nullptr && link->phase == vdisk::FlashPlan::Phase::stopping);
}

}  // namespace svc::sim
