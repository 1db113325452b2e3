// StorageAdmin: sizes, copies and migration.
#include "tests/sim/site.h"
#include "tests/sim/stamp.h"

namespace svc::sim {
namespace {

using vdisk::CopyPlan;
using vdisk::CopyRequest;
using vdisk::Draft;

constexpr size_t max_layered_vdisks = 8;

const Counter paused("layers", "a migration was paused");

bool any_vdisk(const vdisk::Plan& /*plan*/) { return true; }
bool is_mirrored(const vdisk::Plan& plan) { return plan.copies.size() > 1 && plan.migrant() == nullptr; }
bool is_thin(const vdisk::Plan& plan) { return static_cast<bool>(plan.copies[0].placement.thin); }
const CopyPlan& any_copy(const vdisk::Plan& plan) { return plan.copies[below(plan.copies.size())]; }

}  // namespace

CopyRequest StorageAdmin::draw_copy(uint64_t pool) const {
    if (!one_in(site_.plan.thin_odds)) return {.pool = pool};
    return {.pool = pool,
            .thin = {.grain_sectors = one_of<uint32_t>(
                         {64, 64, 128, static_cast<uint32_t>(site_.plan.extent_sectors / 2)}),
                     .autoexpand = !one_in(5),
                     .buffer_sectors = site_.plan.extent_sectors * one_of({0, 0, 1, 2})}};
}

uint64_t StorageAdmin::other_pool(uint64_t pool) const { return site_.plan.pool_of(pool + 1); }

uint64_t StorageAdmin::free_image() const {
    std::set<uint64_t> free;
    for (uint64_t number = 1; number <= site_.plan.images; ++number) free.insert(site_.plan.mdisks + number);
    for (const auto& [serial, plan] : management_.catalog().plans())
        for (const uint64_t mdisk : plan.mdisks()) free.erase(mdisk);
    return free.empty() ? 0 : *free.begin();
}

// It comes with data of its own.
void StorageAdmin::fill_image(uint64_t mdisk, uint64_t vdisk, uint64_t sectors) {
    Model& model = site_.oracle.of(vdisk);
    const uint32_t value = model.next_value();
    const uint32_t count = between(1, static_cast<int64_t>(sectors));
    History::Write& write = model.sectors.writes[model.sectors.begin_write(0, count, value)];
    write.acknowledged = next_tick();
    write.durable = true;
    site_.oracle.note_written(0, count);
    for (uint32_t sector = 0; sector < sectors; ++sector)
        site_.array.disk(mdisk).medium.write(sector, sector < count ? Stamp::from(value, sector).word() : 0,
                                             true);
}

uint64_t StorageAdmin::create(uint64_t sectors) {
    if (site_.etcd.configuration().size() >= max_layered_vdisks) return 0;
    std::vector<CopyRequest> copies{draw_copy(1 + below(site_.plan.pools))};
    if (free_image() != 0 && one_in(3)) copies[0] = {.pool = copies[0].pool, .image_mdisk = free_image()};
    if (mirrors_ && one_in(2)) copies.push_back(draw_copy(other_pool(copies[0].pool)));
    return create(sectors, copies);
}

uint64_t StorageAdmin::create(uint64_t sectors, const std::vector<CopyRequest>& copies) {
    const uint64_t serial = site_.admin.create(sectors, copies);
    if (serial != 0 && copies[0].image_mdisk != 0) fill_image(copies[0].image_mdisk, serial, sectors);
    return serial;
}

void StorageAdmin::create_another() { create(site_.plan.vdisk_sectors); }
void StorageAdmin::remove() { site_.admin.remove(); }
void StorageAdmin::expand() { site_.admin.expand(); }
void StorageAdmin::add_space() { management_.drop_ballast(); }

void StorageAdmin::shrink() {
    change_vdisk("shrink", &vdisk::Plan::is_simple, [](Draft& draft, const vdisk::Plan& plan) {
        draft.shrink(
            plan.serial,
            plan.sectors - 8 * spread(1, std::max<int64_t>(1, static_cast<int64_t>(plan.sectors) / 16)));
    });
}

void StorageAdmin::change_thin() {
    change_vdisk("change the real size of", is_thin, [this](Draft& draft, const vdisk::Plan& plan) {
        if (!is_thin(plan) || one_in(2))
            return draft.expand_real(plan.serial, plan.copies[0].id, site_.plan.extent_sectors);
        draft.edit_plan(plan.serial, [](vdisk::Plan& edited) {
            bool& autoexpand = edited.copies[0].placement.thin.autoexpand;
            autoexpand = !autoexpand;
        });
    });
}

void StorageAdmin::add_copy() {
    change_vdisk("add a copy to", &vdisk::Plan::is_simple, [this](Draft& draft, const vdisk::Plan& plan) {
        draft.add_copy(plan.serial, draw_copy(other_pool(plan.copies[0].pool)));
    });
}

void StorageAdmin::drop_copy() {
    change_vdisk("drop a copy of", is_mirrored, [](Draft& draft, const vdisk::Plan& plan) {
        draft.drop_copy(plan.serial, any_copy(plan).id);
    });
}

void StorageAdmin::split_copy() {
    if (site_.etcd.configuration().size() >= max_layered_vdisks) return;
    change_vdisk("split a copy off", is_mirrored, [this](Draft& draft, const vdisk::Plan& plan) {
        draft.split_copy(plan.serial, any_copy(plan).id, management_.new_vdisk_serial());
    });
}

void StorageAdmin::convert() {
    change_vdisk("convert", &vdisk::Plan::is_simple, [this](Draft& draft, const vdisk::Plan& plan) {
        draft.convert(plan.serial, draw_copy(1 + below(site_.plan.pools)));
    });
}

void StorageAdmin::change_rates() {
    change_vdisk("change the rates and the primary of", any_vdisk, [](Draft& draft, const vdisk::Plan& plan) {
        draft.edit_plan(plan.serial, [](vdisk::Plan& edited) {
            edited.sync_rate = draw_rate();
            edited.migration_rate = draw_rate();
            if (is_mirrored(edited) && one_in(2)) std::ranges::reverse(edited.copies);
        });
    });
}

void StorageAdmin::migrate() {
    change_vdisk("migrate", std::not_fn(&vdisk::Plan::is_migrating),
                 [this](Draft& draft, const vdisk::Plan& plan) {
                     const CopyPlan& copy = any_copy(plan);
                     const uint64_t image = one_in(2) ? free_image() : 0;
                     draft.migrate(plan.serial, copy.id,
                                   {.pool = other_pool(copy.pool),
                                    .image_mdisk = image,
                                    .thin = image != 0 ? vdisk::Thin{} : copy.placement.thin});
                 });
}

void StorageAdmin::move_extents() {
    change_vdisk("move extents of", any_vdisk, [this](Draft& draft, const vdisk::Plan& plan) {
        const CopyPlan& copy = any_copy(plan);
        const std::vector<uint64_t> mdisks = management_.books().allocator(copy.pool).mdisks();
        const size_t from = below(mdisks.size());
        draft.evacuate(plan.serial, {.from = mdisks[from],
                                     .to = mdisks[(from + 1) % mdisks.size()],
                                     .to_pool = copy.pool,
                                     .copy = copy.id,
                                     .extents = below(3)});
    });
}

void StorageAdmin::empty_mdisk() {
    if (!management_.emptying.empty()) return;
    const uint64_t mdisk = 1 + below(site_.plan.mdisks);
    management_.emptying.insert(mdisk);
    const bool begun = management_.change(
        fmt::format("empty mdisk {}", mdisk), [&](Draft& draft, const Configuration& vdisks) {
            for (const auto& [serial, record] : vdisks)
                if (record.fate == VdiskRecord::Fate::stays &&
                    std::ranges::count(draft.catalog().mdisks_under(serial), mdisk) > 0)
                    draft.evacuate(serial, {.from = mdisk, .to_pool = site_.plan.pool_of(mdisk)});
        });
    if (!begun) management_.emptying.clear();
}

void StorageAdmin::pause_migration() {
    change_vdisk("pause or resume", &vdisk::Plan::is_migrating, [](Draft& draft, const vdisk::Plan& plan) {
        if (plan.is_migrating() && !plan.migration_paused) paused();
        draft.edit_plan(plan.serial, [](vdisk::Plan& edited) {
            edited.migration_paused = edited.is_migrating() && !edited.migration_paused;
        });
    });
}

void StorageAdmin::cancel_migration() {
    change_vdisk("cancel the migration of", &vdisk::Plan::is_migrating,
                 [](Draft& draft, const vdisk::Plan& plan) { draft.cancel_migration(plan.serial); });
}

}  // namespace svc::sim
