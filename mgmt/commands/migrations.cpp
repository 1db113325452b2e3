// Moving a vdisk's data: to another pool, to or from an image, or off an mdisk.
#include "mgmt/commands/copies.h"
#include "mgmt/commands/copy_options.h"
#include "mgmt/commands/mdisks.h"
#include "mgmt/commands/subjects.h"

namespace svc::mgmt {
namespace {

using vdisk::CopyPlan;
using vdisk::Draft;
using vdisk::Plan;

// Before the step that begins one. A rate that was set for an earlier migration does not carry over.
void apply_rate(Draft& draft, uint64_t vdisk, const Arguments& arguments) {
    if (arguments.has("threads")) arguments.number("threads", 1, 4);
    draft.edit_plan(vdisk, [&](Plan& plan) {
        plan.migration_rate =
            rate_from(arguments, "rate", plan.is_migrating() ? plan.migration_rate : vdisk::default_rate);
    });
}

Reply following(const Plan& plan) {
    return Reply().following("migration", plan.migrant() != nullptr ? plan.migrant()->id : plan.serial);
}

Reply migratevdisk(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.text("vdisk")));
    const CopyPlan& copy = named_copy(vdisk, arguments);
    const uint64_t pool = job.config.pools.named(arguments.text("mdiskgrp")).serial;
    const vdisk::CopyRequest request = copy_requests(job, {pool}, arguments, copy.placement.thin).front();
    // Ansible sends it again for as long as the vdisk shows its old pool.
    const CopyPlan* migrant = vdisk.plan.migrant();
    const bool is_repeated = migrant != nullptr && migrant->id == copy.successor && migrant->pool == pool &&
                             migrant->image_mdisk == 0 && !migrant->leaving();
    uint64_t id = copy.successor;
    Drafting(job).commit([&](Draft& draft) {
        apply_rate(draft, vdisk.serial, arguments);
        if (!is_repeated) id = draft.migrate(vdisk.serial, copy.id, request);
    });
    return Reply().following("migration", id);
}

Reply migratetoimage(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = job.take(job.config.vdisks.named(arguments.text("vdisk")));
    const uint64_t copy = named_copy(vdisk, arguments).id;
    uint64_t id = 0;
    commit_with_image(job, vdisk, arguments, [&](Draft& draft, const vdisk::CopyRequest& request) {
        apply_rate(draft, vdisk.serial, arguments);
        id = draft.migrate(vdisk.serial, copy, request);
    });
    return Reply().following("migration", id);
}

Reply migrateexts(Job& job, const Arguments& arguments) {
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.text("vdisk")));
    const Mdisk& source = job.use(job.config.mdisks.named(arguments.text("source")));
    const Mdisk& target = job.use(job.config.mdisks.named(arguments.text("target")));
    if (source.serial == target.serial)
        throw Refusal(Code::conflicting_options, "The source and the target are the same mdisk; name two");
    if (source.pool != 0 && target.pool != 0 && source.pool != target.pool)
        throw Refusal(Code::unsuitable_object,
                      "The mdisks {} and {} are in different pools; use migratevdisk", source.name,
                      target.name);
    const vdisk::Evacuation evacuation{
        .from = source.serial,
        .to = target.serial,
        .copy = named_copy(vdisk, arguments).id,
        .extents = arguments.has("exts") ? arguments.number("exts", 1, max_extents) : 0};
    const uint64_t serial = vdisk.serial;
    Drafting(job).commit([&](Draft& draft) {
        apply_rate(draft, serial, arguments);
        draft.evacuate(serial, evacuation);
    });
    return Reply().following("migration", serial);
}

// All or nothing: a draft sees only whether each vdisk would fit by itself.
void check_room(const Job& job, const Pool& pool, const std::set<uint64_t>& leaving) {
    uint64_t needed = 0;
    uint64_t free = 0;
    for (const Mdisk* mdisk : job.config.mdisks_of(pool)) {
        if (mdisk->disk.mode != backend::MdiskMode::managed) continue;
        const MdiskSpace space = job.space().of(*mdisk);
        if (mdisk->emptying || leaving.contains(mdisk->serial))
            needed += space.capacity - space.free;
        else
            free += space.free;
    }
    if (needed > free)
        throw Refusal(Code::no_space,
                      "{} have to move, and the other mdisks of {} have {} free; add one with addmdisk",
                      capacity_text(needed), pool.name, capacity_text(free));
}

bool is_in_use(const Job& job, const Mdisk& mdisk) {
    return mdisk.disk.mode == backend::MdiskMode::image || job.config.has_retiree_on(mdisk.serial) ||
           job.space().books().allocator(mdisk.pool).in_use(mdisk.serial);
}

void check_drainable(Job& job, const Mdisk& mdisk, bool force) {
    if (!force && job.config.has_retiree_on(mdisk.serial))
        throw Refusal(
            Code::pool_in_use,
            "The mdisk {} is not free until the I/O group of a removed vdisk has let go of it; see lsnode",
            mdisk.name);
    if (!force)
        throw Refusal(
            Code::pool_in_use,
            "The mdisk {0} holds vdisks' data, as lsmdiskextent {0} shows; give -force to move that first",
            mdisk.name);
    if (const auto status = with_status(job, {&mdisk}).front().status;
        status.state == backend::MdiskState::offline)
        throw Refusal(
            Code::unsuitable_object,
            "The mdisk {0} is offline ({1}), so its data cannot be moved; mend it, or remove the copies that "
            "lsmdiskextent {0} lists",
            mdisk.name, status.reason);
}

// An image is striped over its pool, and its mdisk is then handed back like that of any migration.
void drain_mdisk(Draft& draft, const Vdisk& vdisk, const Mdisk& mdisk, const Arguments& arguments,
                 Reply& reply) {
    if (!std::ranges::binary_search(draft.catalog().mdisks_under(vdisk.serial), mdisk.serial)) return;
    const Plan& plan = vdisk.plan;
    if (std::ranges::count(plan.evacuations, mdisk.serial, &vdisk::Evacuation::to) > 0)
        throw Refusal(Code::pool_in_use,
                      "Extents of {0} are moving onto {1}; wait for that, or use cancelmigrate {0}",
                      vdisk.name, mdisk.name);
    apply_rate(draft, vdisk.serial, arguments);
    if (mdisk.disk.mode == backend::MdiskMode::image) {
        for (const CopyPlan& copy : plan.copies)
            if (copy.image_mdisk == mdisk.serial)
                reply.following("migration",
                                copy.leaving() ? copy.successor
                                               : draft.migrate(vdisk.serial, copy.id, {.pool = mdisk.pool}));
        return;
    }
    const auto takes_all = [&](const vdisk::Evacuation& each) {
        return each.from == mdisk.serial && each.copy == 0;
    };
    if (std::ranges::none_of(plan.evacuations, takes_all))
        draft.evacuate(vdisk.serial, {.from = mdisk.serial});
}

const Vdisk& take_migrating(Job& job, const Arguments& arguments) {
    const Vdisk& vdisk = job.take(job.config.vdisks.named(arguments.object()));
    if (!vdisk.plan.is_migrating())
        throw Refusal(Code::wrong_state, "The vdisk {} is not migrating; see lsmigrate", vdisk.name);
    return vdisk;
}

Reply steer(Job& job, const Arguments& arguments, const std::function<void(Plan&)>& change) {
    const Plan plan = take_migrating(job, arguments).plan;
    Drafting(job).commit([&](Draft& draft) { draft.edit_plan(plan.serial, change); });
    return following(plan);
}

Reply chmigrate(Job& job, const Arguments& arguments) {
    return steer(job, arguments, [&](Plan& plan) { plan.migration_rate = rate_from(arguments, "rate", 0); });
}

Reply pausemigrate(Job& job, const Arguments& arguments) {
    return steer(job, arguments, [](Plan& plan) { plan.migration_paused = true; });
}

Reply resumemigrate(Job& job, const Arguments& arguments) {
    return steer(job, arguments, [](Plan& plan) {
        plan.migration_paused = false;
        if (plan.migration_rate == 0) plan.migration_rate = vdisk::default_rate;
    });
}

Reply cancelmigrate(Job& job, const Arguments& arguments) {
    const Vdisk vdisk = take_migrating(job, arguments);
    Drafting drafting(job);
    // An mdisk that this vdisk no longer leaves would wait for ever.
    for (const vdisk::Evacuation& evacuation : vdisk.plan.evacuations) {
        if (evacuation.copy != 0 || !job.config.emptying_mdisks.contains(evacuation.from)) continue;
        Mdisk mdisk = job.take(job.config.mdisks.at(evacuation.from));
        mdisk.emptying = false;
        drafting.put(mdisk);
    }
    drafting.commit([&](Draft& draft) { draft.cancel_migration(vdisk.serial); });
    const CopyPlan* migrant = vdisk.plan.migrant();
    const auto is_over = [&] {
        const Vdisk* now = job.config.vdisks.find(vdisk.serial);
        return now == nullptr || (!now->plan.is_migrating() && !is_letting_go(now->plan));
    };
    if (!job.await(is_over, letting_go_patience))
        throw Error(
            "The migration of {} is cancelled, but its node has yet to let go of the new space; see lsnode "
            "and "
            "lsmdisk",
            vdisk.name);
    if (migrant != nullptr && vdisk_with_copy(job.config, migrant->id) != nullptr)
        throw Refusal(Code::wrong_state, "The migration of {} finished first; move it back with migratevdisk",
                      vdisk.name);
    return {};
}

}  // namespace

Reply rmmdisk(Job& job, const Arguments& arguments) {
    const Pool& pool = job.take(job.config.pools.named(arguments.object()));
    Drafting drafting(job);
    Reply reply;
    std::vector<Mdisk> in_use;
    std::set<uint64_t> newly_leaving;
    for (const std::string& name : arguments.list("mdisk")) {
        Mdisk mdisk = job.config.mdisks.named(name);
        if (job.has_claimed(mdisk))
            throw Refusal(Code::conflicting_options, "The mdisk {} is named twice", mdisk.name);
        job.take(mdisk);
        if (mdisk.pool != pool.serial)
            throw Refusal(Code::unsuitable_object, "The mdisk {} is not in the pool {}", mdisk.name,
                          pool.name);
        if (!mdisk.emptying) newly_leaving.insert(mdisk.serial);
        if (!is_in_use(job, mdisk)) {
            drafting.put(as_unmanaged(mdisk));
            continue;
        }
        check_drainable(job, mdisk, arguments.has("force"));
        mdisk.emptying = mdisk.disk.mode == backend::MdiskMode::managed;
        if (mdisk.emptying) reply.following("evacuation", mdisk.serial);
        drafting.put(in_use.emplace_back(mdisk));
    }
    if (!newly_leaving.empty()) check_room(job, pool, newly_leaving);
    drafting.commit([&](Draft& draft) {
        for (const Mdisk& mdisk : in_use)
            for (const auto& [id, vdisk] : job.config.vdisks.by_id())
                drain_mdisk(draft, vdisk, mdisk, arguments, reply);
    });
    release_idle_mdisks(job);
    return reply;
}

Subject migration_commands() {
    const Option vdisk{"vdisk", "VDISK", "What is to move.", Need::required};
    const Option threads{"threads", "N", "From 1 to 4. Accepted for SVC's clients; -rate sets the pace."};
    return {
        "Migration",
        {{"migratevdisk",
          "Move a vdisk to another pool, in use or not. It stays thick or thin, and the extent sizes may "
          "differ. An "
          "image becomes striped, in its own pool too, and its mdisk is then unmanaged.",
          Role::administrator,
          {vdisk,
           {"mdiskgrp", "POOL", "Where to.", Need::required},
           copy_option,
           {"mdisk", "MDISK:...", "Those to stripe over; by default all that are online."},
           migration_rate_option,
           threads,
           wait_option},
          {},
          migratevdisk},
         {"migratetoimage",
          "Move a vdisk onto an unmanaged mdisk, byte for byte. rmvdisk then hands that back with the data.",
          Role::administrator,
          {vdisk,
           {"mdisk", "MDISK", "It is overwritten, and must be at least as large.", Need::required},
           {"mdiskgrp", "POOL", "The pool that it joins.", Need::required},
           copy_option,
           overwrite_image_option,
           migration_rate_option,
           threads,
           wait_option},
          {},
          migratetoimage},
         {"migrateexts",
          "Move extents of a vdisk to another mdisk of its pool.",
          Role::administrator,
          {vdisk,
           {"source", "MDISK", "Where they are.", Need::required},
           {"target", "MDISK", "Where to.", Need::required},
           {"exts", "N", "How many; by default all that are there."},
           copy_option,
           migration_rate_option,
           threads,
           wait_option},
          {},
          migrateexts},
         {"chmigrate",
          "Change the rate of a vdisk's migration.",
          Role::administrator,
          {{"rate", "N", "From 0 to 150, as for migratevdisk.", Need::required}, wait_option},
          {"VDISK"},
          chmigrate},
         {"pausemigrate",
          "Pause a vdisk's migration, over restarts too.",
          Role::administrator,
          {},
          {"VDISK"},
          pausemigrate},
         {"resumemigrate",
          "Let a paused migration go on. A rate of 0 becomes 100.",
          Role::administrator,
          {wait_option},
          {"VDISK"},
          resumemigrate},
         {"cancelmigrate",
          "Give up a vdisk's migration. It stays in its old pool; extents that have moved stay where they "
          "are, and "
          "an mdisk that was being removed stays in its pool.",
          Role::administrator,
          {},
          {"VDISK"},
          cancelmigrate},
         migration_listing()}};
}

}  // namespace svc::mgmt
